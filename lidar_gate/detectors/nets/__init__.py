"""Built-in networks in plain PyTorch, with mmdet3d's parameter names."""
