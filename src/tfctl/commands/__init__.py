"""One file per verb: parse flags, call one function, show its report."""
