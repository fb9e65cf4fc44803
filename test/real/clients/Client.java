import java.io.BufferedReader;
import java.io.FileOutputStream;
import java.io.InputStreamReader;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Path;
import java.security.cert.X509Certificate;

/** Takes its certificates from the javax.net.ssl properties. driver_test.go describes the commands. */
public class Client {
  public static void main(String[] args) throws Exception {
    var commands = new BufferedReader(new InputStreamReader(System.in));
    var client = HttpClient.newHttpClient();
    for (String line; (line = commands.readLine()) != null; ) {
      if (line.equals("reset")) {
        client = HttpClient.newHttpClient();
        continue;
      }
      var pool = client;
      var words = line.split(" ");
      new Thread(() -> System.out.println(words[0] + " " + call(pool, words[1], words[2], words[3], words[4]))).start();
    }
    System.exit(0);
  }

  static String call(HttpClient client, String method, String url, String upload, String output) {
    try (var file = new FileOutputStream(output)) {
      var body = upload.equals("-") ? BodyPublishers.noBody() : BodyPublishers.ofFile(Path.of(upload));
      var request = HttpRequest.newBuilder(URI.create(url)).method(method, body).build();
      var response = client.send(request, BodyHandlers.ofInputStream());
      var leaf = (X509Certificate) response.sslSession().orElseThrow().getPeerCertificates()[0];
      response.body().transferTo(file);
      return response.statusCode() + " " + leaf.getSerialNumber().toString(16);
    } catch (Exception error) {
      return "0 - " + (error + ", caused by " + error.getCause()).replace('\n', ' ');
    }
  }
}
