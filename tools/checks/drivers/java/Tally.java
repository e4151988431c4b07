import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;

/**
 * A Kafka Streams instance that counts Steady's records by their sequence number modulo KEYS, and
 * writes every new count. It runs until its input ends, and exits with 1 if Streams gives up.
 */
final class Tally {
  /** Takes INPUT OUTPUT KEYS [SETTING=VALUE]... */
  public static void main(String[] args) {
    // Without a configuration file, log4j writes to standard output.
    System.setOut(System.err);
    var settings = new Properties();
    for (int n = 3; n < args.length; n++) {
      String[] pair = args[n].split("=", 2);
      settings.put(pair[0], pair[1]);
    }
    var streams = new KafkaStreams(topology(args[0], args[1], Long.parseLong(args[2])), settings);
    streams.setStateListener(
        (state, before) -> {
          if (state == KafkaStreams.State.ERROR) {
            Runtime.getRuntime().halt(1);
          }
        });
    streams.start();
    Member.readInputToItsEnd();
    System.exit(streams.close(Duration.ofSeconds(45)) ? 0 : 1);
  }

  private static Topology topology(String input, String output, long keys) {
    var text = Serdes.String();
    var builder = new StreamsBuilder();
    builder.stream(input, Consumed.with(text, text))
        .groupBy(
            (key, value) -> String.valueOf(Long.parseLong(value.split("-")[0]) % keys),
            Grouped.with(text, text))
        .count()
        .toStream()
        .mapValues(count -> count.toString())
        .to(output, Produced.with(text, text));
    return builder.build();
  }
}
