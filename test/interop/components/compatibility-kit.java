import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.apache.iceberg.rest.RESTCompatibilityKitCatalogTests;
import org.apache.iceberg.rest.RESTCompatibilityKitViewCatalogTests;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;
import org.junit.jupiter.api.AfterEach;

/**
 * Serves Apache Iceberg's reference catalog on loopback; Apache's own launcher listens on every
 * interface. The arguments are a port, a folder, and then any catalog properties as names and values.
 */
class ReferenceServer {
  public static void main(String[] arguments) throws Exception {
    var settings =
        Map.of(
            "catalog-impl", "org.apache.iceberg.jdbc.JdbcCatalog",
            "uri", "jdbc:sqlite::memory:",
            "clients", "1", // each connection would have its own database in memory
            "jdbc.schema-version", "V1",
            "warehouse", "file:" + arguments[1]);
    settings = new HashMap<>(settings);
    for (var i = 2; i + 1 < arguments.length; i += 2) {
      settings.put(arguments[i], arguments[i + 1]);
    }
    var catalog = CatalogUtil.buildIcebergCatalog("reference", settings, new Configuration());

    var routes = new ServletContextHandler();
    routes.addServlet(new RESTCatalogServlet(new RESTCatalogAdapter(catalog)), "/*");
    var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
    server.setHandler(routes);
    server.start();
    server.join();
  }
}

/** The Kit's tests of tables, with those that it leaves out by default. */
class TableTests extends RESTCompatibilityKitCatalogTests {
  /** The Kit clears away only the namespaces of its default tests. */
  @AfterEach
  void dropEverything() {
    catalog().listNamespaces().forEach(this::drop);
  }

  private void drop(Namespace namespace) {
    catalog().listNamespaces(namespace).forEach(this::drop);
    catalog().listTables(namespace).forEach(table -> catalog().dropTable(table, false));
    catalog().listViews(namespace).forEach(catalog()::dropView);
    catalog().dropNamespace(namespace);
  }

  @Override
  protected boolean supportsNestedNamespaces() {
    return true;
  }

  @Override
  protected boolean supportsVariant() {
    return true;
  }

  @Override
  protected boolean supportsNamesWithDot() {
    return Boolean.getBoolean("odd-names");
  }

  @Override
  protected boolean supportsNamesWithSlashes() {
    return Boolean.getBoolean("odd-names");
  }
}

class ViewTests extends RESTCompatibilityKitViewCatalogTests {}
