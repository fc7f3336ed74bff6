"""Image operations that all generators share: paper and ink, textures, warps and bounding boxes."""
