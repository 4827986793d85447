"""Images: the cells that name them, their pixels, and pretrained backbones."""
