"""ONNX and OpenFst export."""
