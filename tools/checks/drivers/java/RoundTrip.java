import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.Utils;

/**
 * Logs in with a client's properties, and writes or reads. secure_clients.py says what each does.
 *
 * <p>Usage: RoundTrip --bootstrap-server ADDRESS FILE write|read|outlast TOPIC COUNT [GROUP]
 */
public final class RoundTrip {
  private RoundTrip() {}

  /** Throws what the client throws. */
  public static void main(String[] args)
      throws IOException, ExecutionException, InterruptedException {
    Properties settings = Utils.loadProps(args[2]);
    settings.put("bootstrap.servers", args[1]);
    String topic = args[4];
    int count = Integer.parseInt(args[5]);
    switch (args[3]) {
      case "write" -> write(settings, topic, count);
      case "read" -> read(settings, topic, count, args[6]);
      case "outlast" -> outlast(settings, topic, count);
      default -> throw new IllegalArgumentException(args[3]);
    }
  }

  private static void write(Properties settings, String topic, int count)
      throws ExecutionException, InterruptedException {
    try (var producer = producer(settings)) {
      for (int number = 0; number < count; number++) {
        producer.send(new ProducerRecord<>(topic, Integer.toString(number))).get();
      }
    }
  }

  private static void outlast(Properties settings, String topic, int sessions)
      throws ExecutionException, InterruptedException {
    try (var producer = producer(settings)) {
      while (total(producer, "successful-reauthentication-total") < sessions) {
        producer.send(new ProducerRecord<>(topic, "value")).get();
        if (total(producer, "record-retry-total") > 0) {
          throw new IllegalStateException("a record had to be sent again");
        }
      }
    }
  }

  private static void read(Properties settings, String topic, int count, String group) {
    settings.put("group.id", group);
    settings.put("auto.offset.reset", "earliest");
    settings.put("fetch.max.wait.ms", "50");
    var bytes = new ByteArrayDeserializer();
    try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
      consumer.subscribe(List.of(topic));
      for (int left = count; left > 0; ) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          System.out.println(new String(record.value(), StandardCharsets.UTF_8));
          left--;
        }
      }
      consumer.commitSync();
    }
  }

  private static KafkaProducer<String, String> producer(Properties settings) {
    return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
  }

  private static double total(KafkaProducer<?, ?> producer, String name) {
    return producer.metrics().values().stream()
        .filter(metric -> metric.metricName().group().equals("producer-metrics"))
        .filter(metric -> metric.metricName().name().equals(name))
        .mapToDouble(metric -> (double) metric.metricValue())
        .findAny()
        .orElseThrow();
  }
}
