"""The pieces of Transformer and Conformer blocks, as layers that stream."""

from torch import Tensor, nn

from snowfall_like.models.streaming import State, StreamingLayer, delay


class Framewise(StreamingLayer):
    """Modules that treat each frame alone, and so need no state."""

    def __init__(self, *modules: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*modules)

    def forward(self, inputs: Tensor, paddings: Tensor) -> Tensor:
        return self.body(inputs)

    def zero_state(self, batch_size: int) -> State:
        return ()

    def stream_step(
        self, inputs: Tensor, paddings: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        return self.body(inputs), paddings, state


class Residual(StreamingLayer):
    """x + scale * dropout(branch(norm(x))). In a stream, x waits for a branch that looks ahead."""

    def __init__(
        self, width: int, branch: StreamingLayer, dropout: float, scale: float = 1.0
    ) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.branch, self.dropout, self.scale = branch, nn.Dropout(dropout), scale
        self.right_context = branch.right_context
        self.num_states = branch.num_states + (self.right_context > 0)

    def forward(self, inputs: Tensor, paddings: Tensor) -> Tensor:
        return inputs + self.scale * self.dropout(self.branch(self.norm(inputs), paddings))

    def zero_state(self, batch_size: int) -> State:
        state = self.branch.zero_state(batch_size)
        if not self.right_context:
            return state
        weight = self.norm.weight
        return *state, weight.new_zeros(batch_size, self.right_context, len(weight))

    def stream_step(
        self, inputs: Tensor, paddings: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        own = state[: self.branch.num_states]
        outputs, paddings, after = self.branch.stream_step(self.norm(inputs), paddings, own)
        if self.right_context:
            inputs, waiting = delay(state[-1], inputs)
            after += (waiting,)
        return inputs + self.scale * self.dropout(outputs), paddings, after


def feed_forward(width: int, expansion: int, activation: nn.Module) -> Framewise:
    inner = width * expansion
    return Framewise(nn.Linear(width, inner), activation, nn.Linear(inner, width))
