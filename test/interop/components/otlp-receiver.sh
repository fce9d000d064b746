need go
cp "$components/otlp-receiver.go" "$dest/main.go"
(
  cd "$dest" || exit
  go mod init receiver
  go get go.opentelemetry.io/collector/pdata/{plog,pmetric,ptrace}@v1.71.0
  go build -o otlp-receiver main.go
)
expose otlp-receiver
