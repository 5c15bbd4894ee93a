"""Apache Spark, classic or through Spark Connect."""
