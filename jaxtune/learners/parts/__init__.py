"""What learners are made of: networks, distributions, normalisers and minibatches."""
