"""Runs inside the user's program, as its `sitecustomize`, and tells tfctl what its datasets do.

It needs only the standard library, and must never change what the program computes. It wraps TensorFlow's generated
functions for the dataset ops. Each notes its arguments on its result, so that a dataset can later be built again as a
graph, with placeholders for its data. All the judging is done by tfctl, which listens at a socket beside this file.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import importlib.machinery
import itertools
import os
import re
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_MAKERS = re.compile(r"(?!reduce_|register_|save_|initialize_)\w+_dataset(_v\d)?|dummy_\w+")
_PASSING = re.compile(r"error_handler|wrapper|wrapped|new_func|<\w+>")
_LIBRARIES = re.compile(r"[/\\](site|dist)-packages[/\\]|__autograph_generated|^<frozen")
_OWN_PLACES = (_FOLDER, os.path.dirname(os.__file__))
_LARGEST_CONSTANT, _LARGEST_LIST, _MOST_ALIKE, _MOST_WATCHED = 4096, 200_000, 4, 8


def _frames(frame: Any) -> Iterator[Any]:
    while frame:
        yield frame
        frame = frame.f_back


def _lines(frame: Any) -> tuple[tuple[str, int], ...]:
    """The user's own, innermost first. A program that is installed has any that are not TensorFlow's."""
    places = [(each.f_code.co_filename, each.f_lineno) for each in _frames(frame)]
    places = [place for place in places if not place[0].startswith(_OWN_PLACES) or "-packages" in place[0]]
    own = [place for place in places if not _LIBRARIES.search(place[0])]
    return tuple(own or [place for place in places if not re.search(r"tensorflow|keras|<frozen|__autograph", place[0])])


def _is_small(tf: Any, tensor: Any) -> bool:
    """A list of file names may be long."""
    size = tensor.shape.num_elements()
    if tensor.dtype == tf.string and size <= _LARGEST_LIST:
        with sys.modules["tensorflow.python.eager.context"].eager_mode():
            return not size or int(tf.reduce_max(tf.strings.length(tensor))) <= _LARGEST_CONSTANT
    return bool(tensor.dtype not in (tf.resource, tf.variant) and size <= _LARGEST_CONSTANT)


class _Call:
    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.function, self.arguments, self.keywords = function, arguments, keywords
        self.lines, self.name = _lines(sys._getframe()), function.__name__
        #: Whether a library made it on its own, as Keras's `fit` does.
        self.is_inside = False
        for frame in _frames(sys._getframe()):  # the outermost of these is what the user called
            if (frame.f_code.co_filename, frame.f_lineno) in self.lines[:1]:
                break
            word, module = frame.f_code.co_name, frame.f_globals.get("__name__", "")
            if re.match(r"tensorflow\.python\.data|(tf_)?keras|tensorflow_datasets", module) and not _PASSING.fullmatch(
                word
            ):
                self.name = type(frame.f_locals.get("self")).__name__ if word == "__init__" else word
                self.is_inside = word.startswith("make_") or not module.startswith("tensorflow.")
        earlier = [each.tfctl_call for each in self.inputs() if hasattr(each, "tfctl_call")]
        switches = [each for each in self.inputs() if isinstance(each, bool)]
        #: The same for a dataset that the same lines build again, and for one that is made from the same source.
        self.key: int = hash((self.name, self.lines, *switches, *(each.key for each in earlier)))
        self.origin: object = earlier[0].origin if earlier else object()

    def inputs(self) -> list[Any]:
        values = (*self.arguments, *self.keywords.values())
        return [each for value in values for each in (value if isinstance(value, (list, tuple)) else [value])]


class _Watched:
    """An iterator, and the time that Python has waited for it. A step inside a tf.function cannot be timed so."""

    def __init__(self, number: int, dataset: int, resource: Any) -> None:
        self.number, self.dataset, self.resource = number, dataset, weakref.ref(resource)
        self.made, self.first_wait, self.last = time.time(), 0.0, 0.0
        self.steps, self.waited, self.is_waiting = 0, 0.0, False
        self.figures: bytes | None = b""


class _Hook:
    def __init__(self) -> None:
        from multiprocessing.connection import Client

        self._connection, self._process = Client(os.path.join(_FOLDER, "socket")), os.getpid()
        self._lock, self._numbers = threading.RLock(), itertools.count()
        #: By key: the number, the origin and the latest variant of each dataset.
        self._datasets: dict[int, list[list[Any]]] = {}
        self._described = 0
        self._watched: list[_Watched] = []
        #: For each dataset, what its placeholders stand for and what keeps its Python alive, if it is to be tuned.
        self._kept: dict[int, tuple[dict[str, Any], Any]] | None = {} if self._connection.recv() else None
        self._is_ending, self.new_until = False, 0.0
        self._poller: threading.Thread | None = None
        atexit.register(self.safely, self._end)

    @property
    def tf(self) -> Any:
        return sys.modules["tensorflow"]

    def _send(self, topic: str, **content: Any) -> None:
        self._connection.send((topic, content))

    def safely(self, work: Callable[..., None], *arguments: Any) -> None:
        """A forked child shares the socket, and may have been left a lock that is held."""
        if os.getpid() == self._process and not self._connection.closed:
            with self._lock:
                try:
                    work(*arguments)
                except Exception as problem:
                    with contextlib.suppress(OSError):
                        self._send(
                            "unseen", why=f"tfctl could not follow it ({problem!r})", lines=_lines(sys._getframe())
                        )

    def describe(self, variant: Any) -> int | None:
        tf, call = self.tf, getattr(variant, "tfctl_call", None)
        if call is None:
            self._send("unseen", why="it is built or read inside a tf.function", lines=_lines(sys._getframe()))
            return None
        if "MultiDevice" in call.name or "PerDevice" in call.name:  # a strategy's own plumbing
            return None
        # A training and a validation set may come from the same lines. One that is built anew replaces the last.
        alike = self._datasets.setdefault(call.key, [])
        for known in sorted(alike, key=lambda each: each[1] is not call.origin):
            if known[1] is call.origin or known[2]() is None or len(alike) >= _MOST_ALIKE:
                known[1:] = call.origin, weakref.ref(variant)
                return int(known[0])
        sources: dict[str, Any] = {}
        given: dict[str, Any] = {}
        built: dict[int, Any] = {}

        def build(value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                return list(map(build, value))
            if not isinstance(value, tf.Tensor):
                return value
            if id(value) not in built:
                built[id(value)] = build_tensor(value, getattr(value, "tfctl_call", None))
            return built[id(value)]

        def build_tensor(value: Any, call: _Call | None) -> Any:
            if call:
                keywords = {word: build(each) for word, each in call.keywords.items()}
                keywords["name"] = call.name.strip("_") if value.dtype == tf.variant else None
                result = call.function(*build(call.arguments), **keywords)
                sources[result.op.name] = call.lines[:1], call.is_inside
                return result
            if _is_small(tf, value):
                return tf.constant(value.numpy(), value.dtype)
            result = tf.compat.v1.placeholder(value.dtype, value.shape)
            given[result.name] = value
            return result

        with tf.Graph().as_default() as graph:
            last = build(variant).op.name
        number, self._described = self._described, self._described + 1
        alike.append([number, call.origin, weakref.ref(variant)])
        if self._kept is not None:
            self._kept[number] = (dict(given), call)
        given.clear()  # `build` refers to itself, and would keep the data until the next collection
        data = graph.as_graph_def().SerializeToString()
        self._send(
            "dataset", number=number, graph=data, last=last, sources=sources, folder=os.getcwd(), version=tf.__version__
        )
        self.new_until = time.time() + 2
        return number

    def unseen(self, variant: Any, why: str) -> None:
        if hasattr(variant, "tfctl_call"):
            with self.tf.init_scope():
                self.describe(variant)  # its order can still be checked
        self._send("unseen", why=why, lines=_lines(sys._getframe()))

    def watch(self, variant: Any, resource: Any) -> None:
        if not self.tf.executing_eagerly():
            self.unseen(variant, "it is read inside a tf.function or a session")
        elif (dataset := self.describe(variant)) is not None:
            resource.tfctl_watched = _Watched(next(self._numbers), dataset, resource)
            self._watched = [*(each for each in self._watched if each.resource() is not None), resource.tfctl_watched]
            if self._poller is None:
                self._poller = threading.Thread(target=self._keep_looking, daemon=True, name="tfctl")
                self._poller.start()

    def look(self, watched: _Watched) -> None:
        figures, resource = None, watched.resource()
        if resource is not None and watched.figures is not None:
            try:
                with self.tf.init_scope():
                    figures = self.tf.raw_ops.IteratorGetModelProto(iterator=resource).numpy()
            except (AttributeError, self.tf.errors.OpError):  # an old TensorFlow, or no autotuning
                watched.figures = None
        if figures == watched.figures:
            figures = None
        watched.figures = figures or watched.figures
        counts = {word: value for word, value in vars(watched).items() if word not in ("resource", "figures")}
        self._send("look", time=time.time(), figures=figures, **counts)

    def _look_around(self) -> None:
        for watched in self._watched[-_MOST_WATCHED:]:
            if watched.resource() is not None:
                self.look(watched)
        if not self._connection.poll():
            return
        if self._connection.recv() == "where":
            stacks = sys._current_frames()
            called = [
                each for each in stacks.values() if any("script_ops" in f.f_code.co_filename for f in _frames(each))
            ]
            self._send(
                "where", stages=list(map(_lines, called)), main=_lines(stacks.get(threading.main_thread().ident or 0))
            )
        elif not self._is_ending:
            import ctypes

            main = ctypes.c_ulong(threading.main_thread().ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(main, ctypes.py_object(SystemExit))

    def _keep_looking(self) -> None:
        """More often for a new dataset, since tf.data forgets a stage that has ended."""
        while not self._is_ending:
            time.sleep(0.025 if time.time() < self.new_until else 0.1)
            self.safely(lambda: None if self._is_ending else self._look_around())

    def _end(self) -> None:
        self._is_ending = True
        for watched in self._watched:
            self.look(watched)
        failure = getattr(sys, "last_value", None)
        self._send("end", failure=str(getattr(failure, "message", "")) if hasattr(failure, "error_code") else "")
        while self._kept is not None and (request := self._connection.recv()):
            if isinstance(request, dict):
                self._send("trial", result=self._try(**request))
        self._connection.close()

    def _try(
        self, dataset: int, graph: bytes, last: str, dtypes: list[int], seconds: float, pause: float, keep: int
    ) -> Any:
        """For --tune. The seconds at which the elements came, and the first of them; or else an error."""
        tf = self.tf
        kept: list[list[bytes]] = []
        times: list[float] = []
        graph_def, structure = (
            tf.compat.v1.GraphDef.FromString(graph),
            {"output_types": dtypes, "output_shapes": [None] * len(dtypes)},
        )
        names = {node.name + ":0" for node in graph_def.node}
        given = {name: value for name, value in (self._kept or {})[dataset][0].items() if name in names}

        def build() -> Any:
            inputs = {name: tf.identity(value) for name, value in given.items()}
            return tf.graph_util.import_graph_def(graph_def, inputs, [last + ":0"], name="")[0]

        try:
            iterator = tf.raw_ops.AnonymousIteratorV3(**structure)
            tf.raw_ops.MakeIterator(dataset=tf.compat.v1.wrap_function(build, [])(), iterator=iterator)
            while len(kept) < keep if keep else len(times) < 3 or times[-1] - times[0] < seconds:
                element = tf.raw_ops.IteratorGetNext(iterator=iterator, **structure)
                times.append(time.perf_counter())
                kept += [[tf.io.serialize_tensor(each).numpy() for each in element]] if keep else []
                if pause:
                    time.sleep(pause)
        except tf.errors.OutOfRangeError:
            pass
        except (tf.errors.OpError, ValueError) as problem:
            return str(problem)
        return times, kept


@functools.lru_cache(None)
def _hook() -> _Hook:
    return _Hook()


def _noting(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    result = function(*arguments, **keywords)
    if type(result).__name__ == "EagerTensor":
        result.tfctl_call = _Call(function, arguments, keywords)
    return result


def _making(function: Callable[..., Any], dataset: Any, iterator: Any, **keywords: Any) -> Any:
    result = function(dataset, iterator, **keywords)
    _hook().safely(_hook().watch, dataset, iterator)
    return result


def _getting(function: Callable[..., Any], iterator: Any, *arguments: Any, **keywords: Any) -> Any:
    watched = getattr(iterator, "tfctl_watched", None)
    if watched is None or not sys.modules["tensorflow"].executing_eagerly():
        return function(iterator, *arguments, **keywords)
    watched.is_waiting, began = True, time.time()
    try:
        result = function(iterator, *arguments, **keywords)
    finally:
        watched.is_waiting = False
    watched.last = time.time()
    watched.waited += watched.last - began
    watched.steps += 1
    if watched.steps == 1:
        watched.made, watched.first_wait = began, watched.waited
    if (watched.steps in (1, 2, 8) and began < _hook().new_until) or (watched.steps == 1 and watched.waited > 0.1):
        _hook().safely(_hook().look, watched)
    return result


def _hiding(why: str) -> Callable[..., Any]:
    def wrapper(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        _hook().safely(_hook().unseen, arguments[0] if arguments else None, why)
        return function(*arguments, **keywords)

    return wrapper


_WRAPPERS: dict[str, Callable[..., Any]] = {
    "make_iterator": _making,
    "iterator_get_next": _getting,
    "iterator_get_next_as_optional": _getting,
    "reduce_dataset": _hiding("it is read by reduce, or by a loop inside a tf.function"),
    "multi_device_iterator_init": _hiding("a distribution strategy reads it"),
}


def _wrap(module: Any, name: str, wrapper: Callable[..., Any]) -> None:
    function = getattr(module, name)
    setattr(
        module,
        name,
        functools.wraps(function)(lambda *arguments, **keywords: wrapper(function, *arguments, **keywords)),
    )


def _last_look(iterator: Any) -> None:
    watched = getattr(getattr(iterator, "_iterator_resource", None), "tfctl_watched", None)
    if watched and not sys.is_finalizing():
        _hook().safely(_hook().look, watched)


def _patch(module: Any) -> None:
    try:
        _hook()
    except (OSError, EOFError):  # tfctl has ended
        return
    if hasattr(module, "OwnedIterator"):
        module.OwnedIterator.__del__ = _last_look
        return
    for name in list(vars(module)):
        if name in _WRAPPERS or _MAKERS.fullmatch(name):
            _wrap(module, name, _WRAPPERS.get(name, _noting))


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not re.fullmatch(
            r"tensorflow\.python\.(ops\.gen_(experimental_)?dataset_ops|data\.ops\.iterator_ops)", name
        ):
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                _patch(module)

            spec.loader.exec_module = execute_and_patch
        return spec


def _install() -> None:
    """Then the program's own sitecustomize runs, as it would have."""
    sys.meta_path.insert(0, _Finder())
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _FOLDER]
    this = sys.modules["tfctl_hook"] = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as problem:
        if problem.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    _install()
