package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const (
	javaFetch = `public class Fetch {
	public static void main(String[] urls) throws Exception {
		for (String url : urls) {
			try { java.net.URI.create(url).toURL().openStream().transferTo(System.out); }
			catch (javax.net.ssl.SSLException e) { System.out.println("untrusted"); }
		}
	}
}`
	// Only the first host is intercepted.
	javaRules = "--allow 'GET https://api.site.test/*' --allow api.internal"
	javaURLs  = " https://api.site.test/ping https://api.internal/ping"
)

func withFetch(t *testing.T) *box.Box {
	b := box.New(t)
	b.Need("java", "javac")
	b.Write("Fetch.java", javaFetch)
	b.Outside("javac Fetch.java")
	return b
}

func TestSystemJavaTrustsTheRunsAuthority(t *testing.T) {
	b := withFetch(t)
	// The lab's authority is in the system's bundle and not in Java's store, so the second fails as it does outside.
	b.Sh(javaRules, "java Fetch"+javaURLs).Prints("pong\nuntrusted\n").Silent()
	b.Sh(javaRules, "keytool -list -cacerts -storepass changeit | grep -c trustedCertEntry").
		Prints(b.Outside("echo $(($(keytool -list -cacerts -storepass changeit | grep -c trustedCertEntry) + 1))").Stdout)
	b.Sh("--allow api.site.test", "java Fetch https://api.site.test/ping").Prints("untrusted\n")
}

func TestJavaElsewhereTrustsTheRunsAuthorityAndItsOwnRoots(t *testing.T) {
	b := withFetch(t)
	// A JDK with a store of its own, in the format of today's releases, into which its owner has put one root.
	jdk := b.Home + "/jdks/mine"
	store := jdk + "/lib/security/cacerts"
	b.Outside(`system=$(dirname $(dirname $(readlink -f $(command -v javac)))); mkdir -p ` + filepath.Dir(jdk) + `
cp -rs $system ` + jdk + ` && cd ` + jdk + ` && chmod -R u+w . && rm ` + store + `
for file in bin/java lib/libjli.so lib/server/libjvm.so release; do cp --remove-destination $system/$file $file; done
keytool -J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE \
	-importcert -noprompt -storetype PKCS12 -storepass changeit -keystore ` + store + ` -file ` + lab.CAFile())
	before := b.Read(store)
	const both = "pong\npong\n"

	b.With("JAVA_HOME="+jdk).Sh(javaRules, "$JAVA_HOME/bin/java Fetch"+javaURLs).Prints(both).Silent()
	b.With("PATH="+jdk+"/bin:/usr/bin:/bin").Sh(javaRules, "java Fetch"+javaURLs).Prints(both).Silent()
	b.Sh(javaRules+" --ro "+jdk, jdk+"/bin/java Fetch"+javaURLs).Prints(both).Silent()
	b.With("JAVA_HOME="+jdk).Sh(javaRules+" --home "+b.Mkdir("kept"), "$JAVA_HOME/bin/java Fetch"+javaURLs).Prints(both)
	b.With("JAVA_HOME="+jdk).Sh(javaRules+" --tool git", "$JAVA_HOME/bin/java Fetch"+javaURLs).Prints(both)

	// Where the store cannot be covered, the variable does it.
	b.Sh(javaRules+" --ro "+jdk+":/opt/jdk", "/opt/jdk/bin/java Fetch"+javaURLs).Prints(both)
	b.Sh(javaRules+" --rw "+jdk+" --env JAVA_TOOL_OPTIONS=-Dmine=1", jdk+"/bin/java Fetch"+javaURLs+" && touch "+store).
		Prints(both).Says("-Dmine=1")
	shims := filepath.Dir(b.Write("shims/java", "#!/bin/sh\nexec "+jdk+`/bin/java "$@"`))
	b.With("PATH="+shims+":/usr/bin:/bin").Sh(javaRules+" --ro "+filepath.Dir(jdk), "java Fetch"+javaURLs).Prints(both)
	for _, hidden := range []string{store, jdk + "/**/cacerts", jdk + "/*/security"} {
		b.Sh(javaRules+" --ro "+jdk+" --hide "+hidden, "cat "+store+" | wc -c").Prints("0\n")
	}
	if b.Read(store) != before {
		t.Error("the host's store was changed")
	}
}

func TestLinkInAJDKOfTheProjectShowsNothing(t *testing.T) {
	b := box.New(t)
	b.Need("keytool")
	private := b.Mkdir(b.Home+"/.private") + "/cacerts"
	b.Outside("keytool -importcert -noprompt -storetype JKS -storepass changeit -keystore " + private + " -file " + lab.CAFile() +
		" && mkdir -p jdk/lib/security && ln -s " + private + " jdk/lib/security/cacerts")
	r := b.With("JAVA_HOME="+b.Path("jdk")).Sh(javaRules, "echo ran; ls "+private)
	if r.Stdout != "ran\n" || !strings.Contains(r.Stderr, "No such file") {
		t.Error(r)
	}
}

func TestJDKThatIsNotShownStopsNoRun(t *testing.T) {
	b := box.New(t)
	b.Need("keytool")
	jdk := b.Home + "/broken"
	b.Outside("keytool -importcert -noprompt -storetype JKS -storepass changeit -file " + lab.CAFile() +
		" -keystore " + b.Mkdir(jdk+"/lib/security") + "/cacerts")
	for _, flags := range []string{"", " --home " + b.Mkdir("kept"), " --tool git"} {
		b.With("JAVA_HOME="+jdk).Sh(javaRules+flags, "echo ran").Prints("ran\n")
	}
}

func TestMavenUsesARepositoryWithHTTPRules(t *testing.T) {
	b := box.New(t)
	b.Need("mvn")
	const parent = "<groupId>test.site</groupId><artifactId>parent</artifactId><version>1</version>"
	lab.HandleHTTP(t, "repo.site.test", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/test/site/parent/1/parent-1.pom" {
			http.NotFound(w, r)
			return
		}
		fmt.Fprint(w, "<project><modelVersion>4.0.0</modelVersion>"+parent+"<packaging>pom</packaging></project>")
	})
	b.Write("pom.xml", "<project><modelVersion>4.0.0</modelVersion><parent>"+parent+"<relativePath/></parent><artifactId>app</artifactId>"+
		"<repositories><repository><id>central</id><url>https://repo.site.test/</url></repository></repositories></project>")
	b.Sh("--allow 'GET https://repo.site.test/*'", "mvn -B validate").Exits(0).Shows("Downloaded from central", "BUILD SUCCESS")
}
