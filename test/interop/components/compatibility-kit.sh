# The suites and the server come from iceberg-core. These two jars, not available for 1.12.0, only point the
# suites at a REST catalog.
maven_jars \
  org.apache.iceberg:iceberg-aws:1.12.0 \
  dev.failsafe:failsafe:3.3.2 \
  org.apache.iceberg:iceberg-open-api:1.11.0:jar:tests \
  org.apache.iceberg:iceberg-open-api:1.11.0:jar:test-fixtures
maven_classpath "$components/compatibility-kit.xml"
need javac
javac -proc:none -cp "$dest/*:$dest/lib/*" -d "$dest" "$components/compatibility-kit.java"
