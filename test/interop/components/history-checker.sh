need go
cp "$components/history-checker.go" "$dest/main.go"
(
  cd "$dest" || exit
  go mod init checker
  go get github.com/anishathalye/porcupine@v1.3.1
  go build -o history-checker main.go
)
expose history-checker
