"""The `ringway` backend of torch.distributed. `import torch` runs this file: keep it empty."""
