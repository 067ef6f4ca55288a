"""An LSTM's steps on a CPU, with a backward pass of its own.

oneDNN's kernel has no projection, and trains a wide layer little faster in bf16 than in fp32. Here only two matrix
products are made step by step; the other four are made for a whole window at once, at the full speed of bf16.
"""

from typing import Any

import torch
from torch import Tensor

_through_sigmoid, _through_tanh = torch.ops.aten.sigmoid_backward.default, torch.ops.aten.tanh_backward.default


class Recurrence(torch.autograd.Function):
    """The products are in the precision of `driven`, and the cells in fp32."""

    @staticmethod
    def forward(
        context: Any, driven: Tensor, output: Tensor, cell: Tensor, weight: Tensor, projection: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`driven` is the inputs' part of the gates, [length, rows, 4 * cells]. Gives the outputs and last cells."""
        (length, rows, _), size = driven.shape, cell.size(1)
        outputs, cells = driven.new_empty(length + 1, *output.shape), cell.new_empty(length + 1, rows, size)
        gates = cell.new_empty(length, 4, rows, size)
        shown = outputs[1:] if projection is None else driven.new_empty(length, rows, size)
        outputs[0], cells[0] = output, cell
        for step in range(length):
            gates[step] = torch.addmm(driven[step], outputs[step], weight.T).view(rows, 4, size).transpose(0, 1)
            admit, retain, new, show = gates[step].unbind()
            cell = torch.addcmul(retain.sigmoid_() * cell, admit.sigmoid_(), new.tanh_(), out=cells[step + 1])
            shown[step] = cell.tanh().mul_(show.sigmoid_())
            if projection is not None:
                torch.mm(shown[step], projection.T, out=outputs[step + 1])
        context.save_for_backward(gates, cells, outputs, shown, weight, projection)
        return outputs[1:].clone(), cell.clone()

    @staticmethod
    def backward(context: Any, *errors: Tensor) -> tuple[Tensor | None, ...]:
        gates, cells, outputs, shown, weight, projection = context.saved_tensors
        length, _, rows, size = gates.shape
        of_outputs, of_cell = torch.cat([torch.zeros_like(outputs[:1]), errors[0]]), errors[1]
        of_gates, transposed = outputs.new_empty(length, rows, 4, size), weight.T.contiguous()
        for step in reversed(range(length)):
            admit, retain, new, show = gates[step].unbind()
            of_shown = (of_outputs[step + 1] if projection is None else of_outputs[step + 1] @ projection).float()
            squashed, found = cells[step + 1].tanh(), of_gates[step]
            of_cell = _through_tanh(of_shown * show, squashed).add_(of_cell)
            found[:, 0] = _through_sigmoid(of_cell * new, admit)
            found[:, 1] = _through_sigmoid(of_cell * cells[step], retain)
            found[:, 2] = _through_tanh(of_cell * admit, new)
            found[:, 3] = _through_sigmoid(of_shown * squashed, show)
            of_cell.mul_(retain)
            of_outputs[step].addmm_(found.flatten(1), transposed.T)
        of_driven = of_gates.flatten(2)
        of_weight = of_driven.flatten(0, 1).T @ outputs[:-1].flatten(0, 1)
        of_projection = None if projection is None else of_outputs[1:].flatten(0, 1).T @ shown.flatten(0, 1)
        return of_driven, of_outputs[0], of_cell, of_weight, of_projection
