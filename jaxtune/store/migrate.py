def new_hyperparameters(stored: object, declared: object) -> dict[str, object]:
    return {}
