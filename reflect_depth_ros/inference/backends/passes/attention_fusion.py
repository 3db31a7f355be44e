"""Replaces the unfused attention of `transformers` with ONNX Runtime's MultiHeadAttention."""

import onnx

from .graph_editor import GraphEditor, get_attribute

# Permutations of (batch, tokens, heads, channels).
HEADS_FIRST = [0, 2, 1, 3]  # queries and values
KEYS_LAST = [0, 2, 3, 1]  # transposed keys


def fuse_attention(editor: GraphEditor, softmax: onnx.NodeProto) -> None:
    """Fuse the multi-head softmax(Q·Kᵀ · scale)·V around `softmax`, if the pattern matches."""
    scaled = editor.find_producer(softmax.input[0], "Mul")
    scale = editor.get_constant_operand(scaled)
    scores = editor.find_producer(scaled.input[0], "MatMul") if scaled else None
    weighted_sum = editor.find_sole_consumer(softmax, "MatMul")
    output_transpose = editor.find_sole_consumer(weighted_sum, "Transpose")
    output_reshape = editor.find_sole_consumer(output_transpose, "Reshape")
    if (
        not (scores and weighted_sum and output_transpose and output_reshape)
        or scale is None
        or scale.size != 1
    ):
        return
    if (
        get_attribute(softmax, "axis", -1) not in (-1, 3)
        or get_attribute(output_transpose, "perm") != HEADS_FIRST
    ):
        return
    sources, head_counts = [], set()
    operands = (*scores.input, weighted_sum.input[1])
    for name, permutation in zip(operands, (HEADS_FIRST, KEYS_LAST, HEADS_FIRST), strict=True):
        transpose = editor.find_producer(name, "Transpose")
        split = editor.find_producer(transpose.input[0], "Reshape") if transpose else None
        if not (transpose and split) or get_attribute(transpose, "perm") != permutation:
            return
        input_shape, split_shape = (
            editor.get_shape(split.input[0]),
            editor.get_shape(split.output[0]),
        )
        if len(input_shape) != 3 or input_shape[:2] != split_shape[:2]:
            return
        sources.append(split.input[0])
        head_counts.add(split_shape[2])
    if len(head_counts) == 1 and editor.get_shape(output_reshape.output[0]) == editor.get_shape(
        sources[0]
    ):
        editor.replace_node(
            output_reshape,
            "MultiHeadAttention",
            sources,
            num_heads=head_counts.pop(),
            scale=scale.item(),
        )
