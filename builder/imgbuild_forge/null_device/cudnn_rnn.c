// Recurrent layers. torch keeps all of one's weights in a single buffer, and asks cuDNN where each
// belongs. Here a layer has its input matrices, its recurrent ones, any projection, and its biases.
#include "cudnn.h"

#include <stdlib.h>

enum { LSTM = 2, GRU = 3, BIDIRECTIONAL = 1, TRAINING = 1 };

struct rnn {
    int type, gates, directions, layers;  // each direction counts as a layer
    size_t input, hidden, output;         // the last two differ where there is a projection
};

struct sequences {
    size_t steps;  // over the whole batch
};

int cudnnCreateRNNDescriptor(struct rnn **out) { *out = calloc(1, sizeof **out); return SUCCESS; }
int cudnnDestroyRNNDescriptor(struct rnn *rnn) { free(rnn); return SUCCESS; }

int cudnnSetRNNDescriptor_v8(
    struct rnn *rnn, unused algorithm, int cell, unused biases, int direction, unused input_mode,
    int type, unused precision, unused math, int input, int hidden, int projection, int layers) {
    int gates = cell == LSTM ? 4 : cell == GRU ? 3 : 1;
    int directions = direction == BIDIRECTIONAL ? 2 : 1;
    *rnn = (struct rnn){
        type, gates, directions, layers * directions, input, hidden, projection ?: hidden};
    return SUCCESS;
}

int cudnnCreateRNNDataDescriptor(struct sequences **out) {
    *out = calloc(1, sizeof **out);
    return SUCCESS;
}

int cudnnDestroyRNNDataDescriptor(struct sequences *data) { free(data); return SUCCESS; }

int cudnnSetRNNDataDescriptor(
    struct sequences *data, unused type, unused layout, int longest, int batch) {
    data->steps = (size_t)longest * batch;
    return SUCCESS;
}

// The elements in one of a layer's matrices. The projection follows the two of each gate.
static size_t matrix_size(const struct rnn *rnn, int layer, int matrix) {
    size_t input = layer < rnn->directions ? rnn->input : rnn->directions * rnn->output;
    if (matrix == 2 * rnn->gates && rnn->output == rnn->hidden) return 0;
    return rnn->hidden * (matrix < rnn->gates ? input : rnn->output);
}

static size_t before_matrix(const struct rnn *rnn, int layer, int matrix) {
    size_t size = 0;
    while (matrix--) size += matrix_size(rnn, layer, matrix);
    return size;
}

static size_t before_bias(const struct rnn *rnn, int layer, int bias) {
    return before_matrix(rnn, layer, 2 * rnn->gates + 1) + bias * rnn->hidden;
}

static size_t before_layer(const struct rnn *rnn, int layer) {
    size_t size = 0;
    while (layer--) size += before_bias(rnn, layer, 2 * rnn->gates);
    return size;
}

int cudnnGetRNNWeightSpaceSize(unused handle, const struct rnn *rnn, size_t *out) {
    *out = before_layer(rnn, rnn->layers) * cudnn_width(rnn->type);
    return SUCCESS;
}

int cudnnGetRNNWeightParams(
    unused handle, const struct rnn *rnn, int layer, unused size, char *weights, int which,
    struct tensor *matrix, void **matrix_place, struct tensor *bias, void **bias_place) {
    size_t width = cudnn_width(rnn->type);
    char *start = weights + before_layer(rnn, layer) * width;
    int matrix_shape[] = {1, matrix_size(rnn, layer, which), 1}, bias_shape[] = {1, rnn->hidden, 1};
    if (matrix) cudnnSetTensorNdDescriptor(matrix, rnn->type, 3, matrix_shape);
    if (bias) cudnnSetTensorNdDescriptor(bias, rnn->type, 3, bias_shape);
    if (matrix_place) *matrix_place = start + before_matrix(rnn, layer, which) * width;
    if (bias_place) *bias_place = start + before_bias(rnn, layer, which) * width;
    return SUCCESS;
}

// An estimate: each step's gates and two states. Training keeps those of every layer.
int cudnnGetRNNTempSpaceSizes(
    unused handle, const struct rnn *rnn, int mode, const struct sequences *data, size_t *workspace,
    size_t *kept) {
    size_t layer = data->steps * (rnn->gates + 2) * rnn->hidden * cudnn_width(rnn->type);
    if (workspace) *workspace = rnn->directions * layer;
    if (kept) *kept = mode == TRAINING ? rnn->layers * layer : 0;
    return SUCCESS;
}
