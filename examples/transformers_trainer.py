"""Fine-tune a CTC model with transformers' Trainer, once with CTC and once with MMI + MBR.

    pip install '.[pretrained]' jiwer
    python transformers_trainer.py --train TRAIN --test TEST [--model NAME] [--arpa LM.arpa]

TRAIN and TEST are folders with `wav.scp` and `text`, written as the model writes its texts. The
two runs differ only in the criterion. Each prints its WER, decoded greedily and with the LM, which
by default is a trigram of the training texts.
"""

import argparse
import random
import tempfile
from pathlib import Path

import jiwer
import soundfile
import soxr
import torch
import transformers
from transformers import AutoFeatureExtractor, AutoModelForCTC, AutoTokenizer, TrainingArguments

from snowfall_like import Decoder, Lang, MmiLoss

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--train", type=Path, required=True)
parser.add_argument("--test", type=Path, required=True)
parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
parser.add_argument("--arpa", type=Path)
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--lr", type=float, default=5e-5)
parser.add_argument("--test-utterances", type=int, help="score only so many, drawn at random")
parser.add_argument("--bf16", action="store_true")
options = parser.parse_args()
extractor = AutoFeatureExtractor.from_pretrained(options.model)
tokenizer = AutoTokenizer.from_pretrained(options.model)


def read_corpus(folder: Path) -> list[dict]:
    paths, texts = (
        dict(line.split(maxsplit=1) for line in (folder / name).read_text("utf-8").splitlines())
        for name in ("wav.scp", "text")
    )
    return [
        {
            "path": folder / paths[key],
            "text": text,
            "ids": tokenizer.encode(text, add_special_tokens=False),
        }
        for key, text in texts.items()
    ]


def collate(utterances: list[dict]) -> dict:
    rate, sounds = extractor.sampling_rate, []
    for utterance in utterances:
        samples, own_rate = soundfile.read(utterance["path"], dtype="float32", always_2d=True)
        sounds.append(soxr.resample(samples.mean(axis=1), own_rate, rate))
    inputs = extractor(
        sounds, sampling_rate=rate, padding=True, return_attention_mask=True, return_tensors="pt"
    )
    return {"inputs": dict(inputs), "ids": [utterance["ids"] for utterance in utterances]}


class CriterionTrainer(transformers.Trainer):
    criterion: torch.nn.Module

    def compute_loss(self, model, batch, return_outputs=False, **_):
        log_probs = model(**batch["inputs"]).logits.float().log_softmax(2).transpose(0, 1)
        frames = (batch["inputs"]["attention_mask"].float().mean(1) * len(log_probs)).ceil().long()
        targets = torch.tensor([token for ids in batch["ids"] for token in ids])
        return self.criterion(
            log_probs, targets, frames.tolist(), [len(ids) for ids in batch["ids"]]
        )


def fine_tune(criterion: torch.nn.Module, utterances: list[dict]) -> torch.nn.Module:
    transformers.set_seed(0)
    model = AutoModelForCTC.from_pretrained(options.model)
    if hasattr(model, "freeze_feature_encoder"):
        model.freeze_feature_encoder()
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            max_steps=options.steps,
            per_device_train_batch_size=options.batch,
            learning_rate=options.lr,
            bf16=options.bf16,
            use_cpu=not torch.cuda.is_available(),
            remove_unused_columns=False,
            save_strategy="no",
            report_to="none",
        )
        trainer = CriterionTrainer(model, arguments, collate, utterances)
        trainer.criterion = criterion
        trainer.train()
    return model.eval()


@torch.no_grad()
def error_rates(model: torch.nn.Module, decoder: Decoder, utterances: list[dict]) -> str:
    greedy, with_lm = [], []
    for utterance in utterances:
        inputs = {name: x.to(model.device) for name, x in collate([utterance])["inputs"].items()}
        logits = model(**inputs).logits
        greedy.append(tokenizer.decode(logits[0].argmax(1)))
        with_lm.append(decoder.decode(logits)[0].text)
    said = [utterance["text"].lower() for utterance in utterances]
    rates = (jiwer.wer(said, [text.lower() for text in texts]) for texts in (greedy, with_lm))
    return "WER {:.2%} greedy, {:.2%} with the LM".format(*rates)


train, test = read_corpus(options.train), read_corpus(options.test)
test = random.Random(0).sample(test, len(test))[: options.test_utterances]
config = transformers.AutoConfig.from_pretrained(options.model)
size, blank = config.vocab_size, config.pad_token_id
lang = Lang.build(tokenizer, options.arpa or [utterance["text"] for utterance in train])
criteria = {
    "CTC": torch.nn.CTCLoss(blank=blank, zero_infinity=True),
    "MMI + MBR": MmiLoss(size, [utterance["ids"] for utterance in train], blank=blank, lang=lang),
}
for name, criterion in criteria.items():
    print(f"{name}: {error_rates(fine_tune(criterion, train), Decoder(lang), test)}")
