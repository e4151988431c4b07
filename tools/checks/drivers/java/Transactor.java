import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Transactions on the Java client, a step at a time. transactors.py has the protocol. */
final class Transactor {
  private static final Duration QUIET = Duration.ofMillis(200);

  private final Map<String, KafkaProducer<String, String>> producers = new HashMap<>();
  private final String bootstrap;

  private Transactor(String bootstrap) {
    this.bootstrap = bootstrap;
  }

  /** Takes BOOTSTRAP. */
  public static void main(String[] args) throws IOException, InterruptedException {
    final PrintStream answers = System.out;
    // Without a configuration file, log4j writes to standard output.
    System.setOut(System.err);
    var transactor = new Transactor(args[0]);
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      try {
        answers.println("ok " + transactor.obey(line.split(" ")));
      } catch (KafkaException | ExecutionException error) {
        Throwable cause = error;
        while (cause.getCause() != null) {
          cause = cause.getCause();
        }
        answers.println("error " + cause.toString().replace('\n', ' '));
      }
    }
  }

  private String obey(String[] words) throws ExecutionException, InterruptedException {
    var producer = producers.get(words[1]);
    switch (words[0]) {
      case "init" -> init(words[1], words[2], words[3]);
      case "begin" -> producer.beginTransaction();
      case "send" -> {
        int partition = Integer.parseInt(words[3]);
        producer.send(new ProducerRecord<>(words[2], partition, null, words[4])).get();
      }
      case "offset" -> {
        var offset = new OffsetAndMetadata(Long.parseLong(words[4]));
        try (var consumer = consumer("group.id", words[5])) {
          producer.sendOffsetsToTransaction(
              Map.of(partitionIn(words), offset), consumer.groupMetadata());
        }
      }
      case "commit" -> producer.commitTransaction();
      case "abort" -> producer.abortTransaction();
      case "read" -> {
        return String.join(" ", read(words[1], partitionIn(words), words[4]));
      }
      default -> throw new IllegalArgumentException("there is no command called " + words[0]);
    }
    return "";
  }

  private static TopicPartition partitionIn(String[] words) {
    return new TopicPartition(words[2], Integer.parseInt(words[3]));
  }

  private void init(String name, String id, String timeoutMs) {
    Map<String, Object> settings = new HashMap<>();
    settings.put("bootstrap.servers", bootstrap);
    settings.put("transactional.id", id);
    settings.put("transaction.timeout.ms", timeoutMs);
    var text = new StringSerializer();
    producers.put(name, new KafkaProducer<>(settings, text, text));
    producers.get(name).initTransactions();
  }

  private List<String> read(String isolation, TopicPartition partition, String last) {
    List<String> values = new ArrayList<>();
    try (var consumer = consumer("isolation.level", isolation)) {
      consumer.assign(List.of(partition));
      consumer.seek(partition, 0);
      while (!values.contains(last)) {
        consumer.poll(QUIET).forEach(record -> values.add(record.value()));
      }
      consumer.poll(QUIET).forEach(record -> values.add(record.value()));
    }
    return values;
  }

  private KafkaConsumer<String, String> consumer(String setting, String value) {
    Map<String, Object> settings =
        Map.of("bootstrap.servers", bootstrap, "fetch.max.wait.ms", 50, setting, value);
    var text = new StringDeserializer();
    return new KafkaConsumer<>(settings, text, text);
  }
}
