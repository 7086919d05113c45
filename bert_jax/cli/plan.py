from bert_jax.cli.options import Commands


def register(commands: Commands) -> None:
    pass
