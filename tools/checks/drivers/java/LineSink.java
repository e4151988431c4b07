import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.errors.ConnectException;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** A sink connector that appends "PARTITION OFFSET VALUE" to "file" for each record. */
public final class LineSink extends SinkConnector {
  private Map<String, String> settings;

  @Override
  public void start(Map<String, String> settings) {
    this.settings = settings;
  }

  @Override
  public List<Map<String, String>> taskConfigs(int tasks) {
    return List.of(settings);
  }

  @Override
  public Class<? extends Task> taskClass() {
    return Appending.class;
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

  /** Buffers nothing, so that whatever Connect commits is in the file. */
  public static final class Appending extends SinkTask {
    private Path file;

    @Override
    public void start(Map<String, String> settings) {
      file = Path.of(settings.get("file"));
    }

    @Override
    public void put(Collection<SinkRecord> records) {
      try {
        for (var record : records) {
          String line = record.kafkaPartition() + " " + record.kafkaOffset() + " " + record.value();
          Files.writeString(file, line + "\n", StandardOpenOption.APPEND);
        }
      } catch (IOException error) {
        throw new ConnectException(error);
      }
    }

    @Override
    public String version() {
      return "1";
    }

    @Override
    public void stop() {}
  }
}
