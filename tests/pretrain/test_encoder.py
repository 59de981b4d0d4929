import torch

from snowfall_like.models.encoders.encoder import Encoder, EncoderConfig


def test_a_local_start_points_each_head_at_a_neighbour():
    torch.manual_seed(0)
    config = EncoderConfig(
        hidden_size=128, num_attention_heads=4, intermediate_size=8, local_start=True
    )
    encoded = Encoder(config).eval()(torch.randn(1, 40, 80), torch.tensor([40]), attention=True)
    distances = encoded.attention[0][0].argmax(2) - torch.arange(40)
    assert distances.median(1).values.tolist() == [1, -1, 2, -2]
