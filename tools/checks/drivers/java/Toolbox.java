import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.common.utils.internals.Exit;
import org.slf4j.LoggerFactory;

/**
 * Runs Kafka's tools one after another in one JVM, since starting one costs more than most tools.
 *
 * <p>Each line of input is a JSON array of a main class and its arguments. The answer is a line
 * with a JSON object of status, stdout and stderr. What the tools log goes to standard error.
 */
final class Toolbox {
  public static void main(String[] args) throws IOException {
    final PrintStream answers = System.out;
    // log4j keeps the standard output that it finds when it starts.
    System.setOut(System.err);
    LoggerFactory.getLogger(Toolbox.class).debug("started");

    var json = new ObjectMapper();
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      answers.println(json.writeValueAsString(run(json.readValue(line, String[].class))));
    }
  }

  private static Map<String, Object> run(String[] command) {
    var stdout = new ByteArrayOutputStream();
    var stderr = new ByteArrayOutputStream();
    System.setOut(new PrintStream(stdout));
    System.setErr(new PrintStream(stderr));

    var status = new CompletableFuture<Integer>();
    Exit.setExitProcedure(
        (code, message) -> {
          status.complete(code);
          // An exit must not return, and the tools would catch anything thrown.
          new CompletableFuture<Void>().join();
        });
    Thread tool = new Thread(() -> status.complete(callMain(command)));
    tool.setDaemon(true);
    tool.start();
    return Map.of(
        "status", status.join(), "stdout", stdout.toString(), "stderr", stderr.toString());
  }

  private static int callMain(String[] command) {
    Object arguments = Arrays.copyOfRange(command, 1, command.length);
    try {
      Class.forName(command[0]).getMethod("main", String[].class).invoke(null, arguments);
      return 0;
    } catch (InvocationTargetException uncaught) {
      uncaught.getCause().printStackTrace();
      return 1;
    } catch (ReflectiveOperationException error) {
      error.printStackTrace();
      return 1;
    }
  }
}
