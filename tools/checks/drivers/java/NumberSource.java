import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A source connector whose task N writes 0, 1, 2 and so on to partition N of "topic". */
public final class NumberSource extends SourceConnector {
  private String topic;

  @Override
  public void start(Map<String, String> settings) {
    topic = settings.get("topic");
  }

  @Override
  public List<Map<String, String>> taskConfigs(int tasks) {
    return IntStream.range(0, tasks)
        .mapToObj(n -> Map.of("topic", topic, "partition", String.valueOf(n)))
        .toList();
  }

  @Override
  public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> settings) {
    return ExactlyOnceSupport.SUPPORTED;
  }

  @Override
  public Class<? extends Task> taskClass() {
    return Counting.class;
  }

  @Override
  public ConfigDef config() {
    return new ConfigDef();
  }

  @Override
  public String version() {
    return "1";
  }

  @Override
  public void stop() {}

  /** Resumes from the offset that Connect has stored, and remembers nothing itself. */
  public static final class Counting extends SourceTask {
    private static final long PERIOD_MS = 20;
    private static final int RECORDS_A_POLL = 3;

    private String topic;
    private int partition;
    private Map<String, Integer> source;
    private long next;

    @Override
    public void start(Map<String, String> settings) {
      topic = settings.get("topic");
      partition = Integer.parseInt(settings.get("partition"));
      source = Map.of("partition", partition);
      var stored = context.offsetStorageReader().offset(source);
      next = stored == null ? 0 : (Long) stored.get("next");
    }

    @Override
    public List<SourceRecord> poll() throws InterruptedException {
      Thread.sleep(PERIOD_MS);
      List<SourceRecord> records = new ArrayList<>();
      while (records.size() < RECORDS_A_POLL) {
        String value = String.valueOf(next++);
        var offset = Map.of("next", next);
        records.add(
            new SourceRecord(source, offset, topic, partition, Schema.STRING_SCHEMA, value));
      }
      return records;
    }

    @Override
    public String version() {
      return "1";
    }

    @Override
    public void stop() {}
  }
}
