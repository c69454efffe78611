"""Score a Parquet table where it lives. Every executor needs softwood, but not the model's files.

spark-submit examples/score_with_spark.py MODEL SOURCE DESTINATION
"""

import sys

from pyspark.sql import SparkSession
from pyspark.sql.types import DoubleType, StringType, StructType

import softwood

folder, source, destination = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()
model = softwood.load(folder, threads=1)  # Spark already runs a task on each core.
shared = spark.sparkContext.broadcast(model)
kind, in_spark = (str, StringType()) if model.classes else (float, DoubleType())


def scored(batches):
    for batch in batches:
        yield batch.assign(prediction=shared.value.predict(batch).astype(kind))


table = spark.read.parquet(source)
schema = StructType(list(table.schema)).add("prediction", in_spark)
table.mapInPandas(scored, schema).write.parquet(destination)
