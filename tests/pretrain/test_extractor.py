import pytest
import torch

from snowfall_like.base.errors import InputError
from snowfall_like.data.front_end import Fbank
from snowfall_like.models.encoders.extractor import RepresentationExtractor
from snowfall_like.models.registry import ModelConfig, build_model


def extractor(folder, **options):
    return RepresentationExtractor({"ckpt_file": folder, **options})


def layers(model, stacked):
    return model.encoder(stacked, torch.tensor([stacked.shape[1]])).layers


def test_options_may_be_strings_and_choose_the_layer(make_encoder):
    folder, model = make_encoder()
    features = torch.randn(1, 11, 80)
    for choice in ("-1", "0", "1", "2"):
        chosen = extractor(folder, select_layer=choice, no_grad="True", dropout="default")
        assert chosen.out_dim == 16
        torch.testing.assert_close(chosen(features), layers(model, features)[int(choice)])


def test_the_weighted_sum_is_learned_even_over_a_frozen_encoder(make_encoder):
    folder, model = make_encoder()
    features, summing = torch.randn(1, 11, 80), extractor(folder, weighted_sum="True")
    summing.layer_weights.data = torch.tensor([1.0, 2.0, 5.0]).log()
    first, second, third = layers(model, features)
    torch.testing.assert_close(summing(features), (first + 2 * second + 5 * third) / 8)
    summing(features).square().sum().backward()
    assert [n for n, p in summing.named_parameters() if p.grad is not None] == ["layer_weights"]


def test_no_grad_freezes_dropout_too_and_dropout_can_be_replaced(make_encoder):
    folder, _ = make_encoder()
    features = torch.randn(1, 11, 80)

    def repeats(**options):
        module = extractor(folder, **options).train()
        return torch.equal(module(features), module(features))

    assert repeats(no_grad=True) and repeats(no_grad=False, dropout="0")
    assert not repeats(no_grad=False)


def test_fine_tuning_reaches_every_weight(make_encoder):
    tuned = extractor(make_encoder(share_layer=True)[0], no_grad=False)
    tuned(torch.randn(1, 5, 80)).square().sum().backward()
    assert all(weight.grad is not None for weight in tuned.parameters())


def test_stacked_frames_are_repeated_back_with_the_edges_replicated(make_encoder):
    folder, model = make_encoder(downsample_rate=4)
    features = torch.randn(1, 11, 80)
    stacked = layers(model, features[:, :8].reshape(1, 2, 320))[-1]
    torch.testing.assert_close(extractor(folder)(features), stacked[:, [0] * 5 + [1] * 6])


def test_long_input_is_run_in_pieces(make_encoder):
    folder, model = make_encoder(max_input_length=4)
    features = torch.randn(1, 10, 80)
    pieces = [layers(model, piece)[-1] for piece in features.split(4, dim=1)]
    torch.testing.assert_close(extractor(folder)(features), torch.cat(pieces, dim=1))


def test_layouts_and_padding_do_not_change_the_output(make_encoder):
    folder, _ = make_encoder(downsample_rate=3, max_input_length=9)
    plain, lengths = extractor(folder), torch.tensor([20, 14, 2])
    features = torch.randn(3, 20, 80)
    batch = plain(features, lengths)
    for row, length in enumerate(lengths):
        torch.testing.assert_close(batch[row, :length], plain(features[row, :length])[0])
        features[row, length:] = 0
    torch.testing.assert_close(plain(features), batch)
    permuted = extractor(folder, permute_input="True")(features.transpose(0, 1))
    torch.testing.assert_close(permuted, batch.transpose(0, 1))


@pytest.mark.parametrize(("on_input", "widest"), [(True, 4), (False, 86)])
def test_spec_augment_masks_the_input_or_the_output_in_training(make_encoder, on_input, widest):
    folder, _ = make_encoder(hidden_size=192, num_hidden_layers=1)
    module = extractor(folder, spec_aug=True, spec_aug_prev=on_input)
    seen = []
    module.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    features = torch.randn(40, 160, 80)
    outputs = module(features)
    masked, untouched = (seen[0], outputs) if on_input else (outputs, seen[0])
    assert 70 < (masked == 0).all(2).sum(1).max() <= 140
    assert widest < (masked == 0).all(1).sum(1).max() <= 2 * widest
    assert untouched.any(1).all() and untouched.any(2).all()
    assert module.eval()(features[:1]).all() and seen[1].all()


def test_a_yaml_file_replaces_the_stored_config(make_encoder, tmp_path):
    folder, _ = make_encoder()
    path = tmp_path / "other.yaml"
    path.write_text("transformer: {hidden_size: 24, intermediate_size: 8, mask_proportion: 0.1}")
    assert extractor(folder, config_file=str(path), load_pretrain="False").out_dim == 24
    with pytest.raises(InputError, match=r"encoder\.input\.weight with shape \(16, 80\)"):
        extractor(folder, config_file=str(path))


def test_without_load_pretrain_only_the_config_is_taken(make_encoder):
    folder, model = make_encoder()
    fresh = extractor(folder, load_pretrain=False).encoder
    assert fresh.config == model.encoder.config
    assert not torch.equal(fresh.input.weight, model.encoder.input.weight)


def test_the_front_end_takes_waveforms(make_encoder):
    folder, _ = make_encoder()
    samples = torch.randn(4000) * 0.1
    features = torch.from_numpy(Fbank()(samples.numpy()))
    features = (features - features.mean(0)) / features.std(0, unbiased=False)
    actual = extractor(folder, waveform_input=True)(samples)
    torch.testing.assert_close(actual, extractor(folder)(features), atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select_layer": "3"}, "select_layer must be from -1 to 2"),
        ({"select_layer": -2}, "select_layer must be from -1 to 2"),
        ({"no_grad": "False", "spec_aug_prev": "False"}, "no_grad and spec_aug_prev"),
        ({"dropout": "much"}, "dropout"),
        ({"dropout": 1.5}, "dropout"),
        ({"no_grad": "perhaps"}, "no_grad must be true or false"),
        ({"weighted_sums": True}, "did you mean 'extractor.weighted_sum'"),
        ({"ckpt_file": None}, "ckpt_file is missing"),
        ({"ckpt_file": __file__}, "--from-s3prl"),
    ],
)
def test_a_wrong_option_is_named(make_encoder, options, message):
    with pytest.raises(InputError, match=message):
        extractor(make_encoder()[0], **options)


def test_a_model_behind_the_extractor_ignores_padding(make_encoder):
    folder, _ = make_encoder(downsample_rate=3)
    config = ModelConfig("tdnn", {"width": 16, "layers": 2}, {"ckpt_file": folder})
    model = build_model(config, 7).eval()
    model.set_feature_statistics(torch.zeros(80), torch.ones(80))
    features = torch.randn(2, 50, 80)
    features[1, 29:] = torch.nan
    together, lengths = model(features, torch.tensor([50, 29]))
    alone, _ = model(features[1:, :29], torch.tensor([29]))
    assert lengths.tolist() == [50 // model.subsampling, 29 // model.subsampling]
    torch.testing.assert_close(together[1, : lengths[1]], alone[0], atol=1e-5, rtol=0)
