"""Text that a shell, sbatch, YAML or a kubelet might take for something else."""

WORDS = [
    *(
        "",
        " ",
        "a b",
        "it's",
        '"',
        "\\",
        "a\nb",
        "\r\n",
        "\t",
        "#SBATCH --nodes=9",
        "\n#SBATCH -N9",
    ),
    *("$HOME", "${HOME}", "`id`", "$(id)", "$(JOB_COMPLETION_INDEX)", "$$", "$$(HOME)", "$", "%j"),
    *("*", "~", "; exit 3", "&&", "--nnodes=7", "-n", "--", "--help", "é☃😀", "\x85\u2028\x7f"),
    *(
        "1e-3",
        "0o17",
        "007",
        "1_000",
        "1:30",
        "y",
        "N",
        "no",
        "On",
        "null",
        "~",
        ".inf",
        "2026-01-01",
    ),
    *("a: b", "- a", "[a]", "{a}", "*a", "&a", "!a", "---", "\n---\n", "<<", "="),
]

# Prints what a rank was given.
ECHO = """
import json
print(json.dumps([sys.argv[1:], os.environ["NOTE"], os.environ["KEPT"]]))
"""
NOTE = "|".join(WORDS)
