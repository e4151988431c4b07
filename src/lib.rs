//! weirlog: a Kafka-compatible log broker that is durable by default.
