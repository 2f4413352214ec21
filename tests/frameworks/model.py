"""The pretrained model of the Trainer tests. Run this file to fetch it into the cache."""

NAME = "distilbert/distilgpt2"
FILES = (
    *("config.json", "generation_config.json", "model.safetensors"),
    *("tokenizer.json", "tokenizer_config.json", "merges.txt", "vocab.json"),
)


def is_cached():
    from huggingface_hub import try_to_load_from_cache

    return all(isinstance(try_to_load_from_cache(NAME, file), str) for file in FILES)


if __name__ == "__main__" and not is_cached():
    from huggingface_hub import snapshot_download

    snapshot_download(NAME, allow_patterns=list(FILES))
