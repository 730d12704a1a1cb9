/* What a program does with the names that this command checks:
 *
 *   tfctl import examples/graphs/classifier.pbtxt -m x=images -t probs -n class
 *
 * It takes that graph as a binary GraphDef, and prints the class probabilities of one picture. */
#include <stdio.h>
#include <stdlib.h>

#include "tensorflow/c/c_api.h"

static TF_Status *status;

static void check(void) {
  if (TF_GetCode(status) != TF_OK) {
    fprintf(stderr, "%s\n", TF_Message(status));
    exit(1);
  }
}

static TF_Buffer *read_graph(const char *path) {
  FILE *file = fopen(path, "rb");
  long size = file != NULL && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
  char *bytes = size >= 0 ? malloc(size + 1) : NULL;
  if (bytes == NULL || fseek(file, 0, SEEK_SET) != 0 || fread(bytes, 1, size, file) != (size_t)size) {
    perror(path);
    exit(1);
  }
  fclose(file);
  TF_Buffer *buffer = TF_NewBufferFromString(bytes, size);
  free(bytes);
  return buffer;
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s GRAPH.pb INPUT\n", argv[0]);
    return 2;
  }
  status = TF_NewStatus();
  TF_Graph *graph = TF_NewGraph();

  /* "Placeholders created" */
  TF_OperationDescription *placeholder = TF_NewOperation(graph, "Placeholder", "images");
  TF_SetAttrType(placeholder, "dtype", TF_FLOAT);
  TF_Output images = {TF_FinishOperation(placeholder, status), 0};
  check();

  TF_ImportGraphDefOptions *options = TF_NewImportGraphDefOptions();
  TF_ImportGraphDefOptionsAddInputMapping(options, argv[2], 0, images); /* -m x=images */
  TF_ImportGraphDefOptionsAddReturnOutput(options, "probs", 0);         /* -t probs */
  TF_ImportGraphDefOptionsAddReturnOperation(options, "class");         /* -n class */
  TF_ImportGraphDefResults *results = TF_GraphImportGraphDefWithResults(graph, read_graph(argv[1]), options, status);
  check();

  /* "Missing input-map keys". The import succeeds without them, so a program has to ask. */
  int count, *indexes;
  const char **names;
  TF_ImportGraphDefResultsMissingUnusedInputMappings(results, &count, &names, &indexes);
  if (count > 0) {
    fprintf(stderr, "the graph has no input %s:%d\n", names[0], indexes[0]);
    return 1;
  }

  /* "Return tensors" and "Return nodes", in the order in which they were asked for. */
  TF_Output *tensors;
  TF_Operation **nodes;
  TF_ImportGraphDefResultsReturnOutputs(results, &count, &tensors);
  TF_ImportGraphDefResultsReturnOperations(results, &count, &nodes);
  printf("%s is an %s\n", TF_OperationName(nodes[0]), TF_OperationOpType(nodes[0]));

  const int64_t shape[] = {1, 16};
  TF_Tensor *picture = TF_AllocateTensor(TF_FLOAT, shape, 2, 16 * sizeof(float)), *probs;
  for (int pixel = 0; pixel < 16; pixel++) ((float *)TF_TensorData(picture))[pixel] = pixel < 4; /* the top row */
  TF_Session *session = TF_NewSession(graph, TF_NewSessionOptions(), status);
  check();
  TF_SessionRun(session, NULL, &images, &picture, 1, tensors, &probs, 1, NULL, 0, NULL, status);
  check();
  for (int64_t number = 0; number < TF_Dim(probs, 1); number++) printf("%.4f\n", ((float *)TF_TensorData(probs))[number]);
  return 0;
}
