"""The files that notebooks take from the Hugging Face Hub."""

import pytest

RESNET = ("timm/resnet18.a1_in1k", "model.safetensors")
GPT2 = ("openai-community/gpt2", "model.safetensors")
BERT = "google-bert/bert-base-uncased"
NEEDED = {
    "7_bert_unedited": [(BERT, name) for name in ("model.safetensors", "config.json", "vocab.txt")],
    "3_resnet_grad_cam": [RESNET, ("microsoft/resnet-50", "config.json")],
    "4_gpt2_generation": [GPT2, ("openai-community/gpt2", "tokenizer.json")],
}


def download_or_skip(repository, name):
    """Return the file's local path. Skip if it is not cached and the Hub does not serve it."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return hf_hub_download(repository, name)
    # A wrong repository or file name raises other errors, which fail the test.
    except errors.LocalEntryNotFoundError as error:
        pytest.skip(f"The Hugging Face Hub cannot be reached for {repository}: {error.__cause__}")
