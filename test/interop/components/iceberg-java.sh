maven_jars \
  org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0 \
  org.apache.iceberg:iceberg-aws-bundle:1.12.0
