"""Other tools' formats: rl-zoo's entries in and out, and policies as ONNX."""
