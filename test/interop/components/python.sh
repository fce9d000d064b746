need python3
python3 -m venv "$dest"
"$dest/bin/pip" install --quiet --no-compile --no-deps --requirement "$components/python.txt"
expose bin/mypy bin/pytest bin/ruff bin/tpchgen-cli
