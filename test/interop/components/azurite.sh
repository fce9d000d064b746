need npm
npm install --silent --prefix "$dest" --ignore-scripts --no-audit --no-fund --no-update-notifier azurite@3.35.0
expose node_modules/.bin/azurite-blob
