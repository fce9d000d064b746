need python3
python3 -m venv "$dest"
"$dest/bin/pip" install --quiet --no-compile --no-deps duckdb==2.0.1
