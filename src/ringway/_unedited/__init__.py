"""Serve scripts that know nothing of Ringway. `import torch` loads this, so keep it light."""
