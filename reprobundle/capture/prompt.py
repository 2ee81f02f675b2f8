"""The script behind `capture --model ID --prompt TEXT`."""

import re
from dataclasses import dataclass
from pathlib import Path

from reprobundle.errors import BadInputError

SCRIPT = "generate.py"
_LOCAL_MODEL = "model"

_LOADING = '''\
"""Generate text from one prompt. Written by `reprobundle capture --model`."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

MODEL = {model!r}
PROMPT = {prompt!r}

config = AutoConfig.from_pretrained(MODEL, trust_remote_code=False)
tokenizer = AutoTokenizer.from_pretrained(MODEL, trust_remote_code=False)
kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
dtype = {{"dtype" if hasattr(config, "dtype") else "torch_dtype": torch.{dtype}}}  # older releases use the second name
model = kind.from_pretrained(MODEL, **dtype, trust_remote_code=False)
'''
_GENERATING = """
device = "cuda" if torch.cuda.is_available() else "cpu"
inputs = tokenizer(PROMPT, return_tensors="pt", return_token_type_ids=False).to(device)
output = model.to(device).generate(**inputs, {settings})
tokens = output[0].tolist()
print(tokenizer.decode(tokens, skip_special_tokens=True))
"""
LAST_LOADING_LINE = _LOADING.count("\n")


@dataclass(frozen=True)
class Generation:
    model: str
    prompt: str
    dtype: str
    settings: dict[str, bool | int | float]

    def write_into(self, folder: Path) -> None:
        """A local model is linked beside the script, which then holds no path of the reporter's."""
        model = self.model
        if Path(model).is_dir():
            (folder / _LOCAL_MODEL).symlink_to(Path(model).resolve())
            model = _LOCAL_MODEL
        elif not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model, re.ASCII):
            raise BadInputError(f"--model {model} is neither a folder nor a hub id such as google/flan-t5-small.")
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        source = _LOADING.format(model=model, prompt=self.prompt, dtype=self.dtype)
        (folder / SCRIPT).write_text(source + _GENERATING.format(settings=settings), encoding="utf-8")

    def refusal(self, error: str, message: str) -> BadInputError:
        reason = message.strip().partition("\n")[0][:300].rstrip(".") or error
        if "trust_remote_code" in message:
            reason, advice = "it needs code from its repository", "If you trust that, write a script and capture it."
        elif error in ("ModuleNotFoundError", "ImportError"):
            advice = "Install that, or name another interpreter with --python."
        else:
            advice = (
                "Check the id and the network, and that it is a causal or sequence-to-sequence language model. "
                "For a gated one, log in with `hf auth login`."
            )
        return BadInputError(f"cannot load {self.model} ({reason}). {advice}")
