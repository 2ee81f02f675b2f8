import click
from click.shell_completion import CompletionItem, ShellComplete, add_completion_class, get_completion_class

_SHELLS = ("bash", "zsh", "fish")


class _FilesByDefault(ShellComplete):
    """click offers files only for a `Path`. A script, an interpreter and a bundle that may be a URL are files too."""

    def get_completions(self, args: list[str], incomplete: str) -> "list[CompletionItem[str]]":
        offered = super().get_completions(args, incomplete)
        if offered or not args or incomplete.startswith("-"):
            return offered
        return [CompletionItem(incomplete, type="file")]


def _completer(shell: str) -> type[ShellComplete]:
    known = get_completion_class(shell)
    assert known is not None
    return known


for _shell in _SHELLS:
    add_completion_class(type(_shell, (_FilesByDefault, _completer(_shell)), {}))


@click.command()
@click.argument("shell", type=click.Choice(_SHELLS))
def completion(shell: str) -> None:
    """Print the script that makes Tab complete reprobundle's commands.

    \b
    bash, in ~/.bashrc:    eval "$(reprobundle completion bash)"
    zsh, in ~/.zshrc:      eval "$(reprobundle completion zsh)"
    fish, in config.fish:  reprobundle completion fish | source
    """
    commands = click.get_current_context().find_root().command
    click.echo(_completer(shell)(commands, {}, "reprobundle", "_REPROBUNDLE_COMPLETE").source())
