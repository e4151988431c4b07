import java.io.PrintStream;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Writes to every partition at a steady rate until its input ends. traffic.py has the protocol. */
final class Steady {
  private static final String PADDING = "-" + "x".repeat(90);

  private final PrintStream out = System.out;

  /** Takes BOOTSTRAP TOPIC PERIOD_MS [SETTING=VALUE]... */
  public static void main(String[] args) throws InterruptedException {
    Map<String, Object> settings = new HashMap<>();
    settings.put("bootstrap.servers", args[0]);
    for (int n = 3; n < args.length; n++) {
      String[] pair = args[n].split("=", 2);
      settings.put(pair[0], pair[1]);
    }
    Steady steady = new Steady();
    // Without a configuration file, log4j writes to standard output.
    System.setOut(System.err);
    steady.produce(settings, args[1], Long.parseLong(args[2]));
  }

  private void produce(Map<String, Object> settings, String topic, long periodMs)
      throws InterruptedException {
    Thread reading = new Thread(Member::readInputToItsEnd);
    reading.setDaemon(true);
    reading.start();
    long sequence = 0;
    var text = new StringSerializer();
    try (var producer = new KafkaProducer<>(settings, text, text)) {
      int partitions = producer.partitionsFor(topic).size();
      for (; reading.isAlive(); sequence++) {
        for (int partition = 0; partition < partitions; partition++) {
          send(producer, new ProducerRecord<>(topic, partition, null, sequence + PADDING));
        }
        Thread.sleep(periodMs);
      }
    }
    out.println("sent " + sequence);
  }

  private void send(KafkaProducer<String, String> producer, ProducerRecord<String, String> record) {
    String which = record.partition() + " " + record.value().split("-")[0];
    long sentNs = System.nanoTime();
    producer.send(
        record,
        (stored, error) -> {
          if (error == null) {
            String times = sentNs + " " + System.nanoTime();
            out.println("ack " + which + " " + stored.offset() + " " + times);
          } else {
            out.println("failed " + which + " " + error.getClass().getSimpleName());
          }
        });
  }
}
