import java.io.IOException;
import java.io.PrintStream;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A consumer group member on the Java client. members.py has the protocol. */
final class Member implements ConsumerRebalanceListener {
  private final PrintStream out = System.out;

  /** Takes BOOTSTRAP TOPIC GROUP NAME SESSION_MS [MODE]. */
  public static void main(String[] args) {
    Map<String, Object> settings = new HashMap<>();
    settings.put("bootstrap.servers", args[0]);
    settings.put("group.id", args[2]);
    settings.put("client.id", args[3]);
    settings.put("session.timeout.ms", args[4]);
    settings.put("heartbeat.interval.ms", 500);
    settings.put("auto.commit.interval.ms", 200);
    settings.put("auto.offset.reset", "earliest");
    if (args.length > 5) {
      switch (args[5]) {
        case "cooperative" ->
            settings.put("partition.assignment.strategy", List.of(CooperativeStickyAssignor.class));
        case "static" -> settings.put("group.instance.id", args[3]);
        default -> throw new IllegalArgumentException("there is no mode called " + args[5]);
      }
    }
    Member member = new Member();
    // Without a configuration file, log4j writes to standard output.
    System.setOut(System.err);
    member.consume(settings, args[1]);
  }

  private void consume(Map<String, Object> settings, String topic) {
    Thread reading = new Thread(Member::readInputToItsEnd);
    reading.setDaemon(true);
    reading.start();
    var text = new StringDeserializer();
    try (var consumer = new KafkaConsumer<>(settings, text, text)) {
      consumer.subscribe(List.of(topic), this);
      while (reading.isAlive()) {
        for (var record : consumer.poll(Duration.ofMillis(200))) {
          out.println(
              "record " + record.partition() + " " + record.offset() + " " + record.value());
        }
      }
    }
  }

  static void readInputToItsEnd() {
    try {
      System.in.readAllBytes();
    } catch (IOException error) {
      error.printStackTrace();
    }
  }

  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
    partitions.forEach(each -> out.println("revoked " + each.partition()));
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
    // The checks ask the broker who owns what.
  }
}
