"""All k2 code: FSAs, DenseFsaVec intersections and the pruned search."""
