package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

// visitCounter is a development server that counts its visits in the database. It ends at /quit.
const visitCounter = `
const sql = text => require("child_process").execFileSync("psql", ["-Atqc", text, process.env.DATABASE_URL]);
sql("create table visits(path text)");
require("http").createServer((request, response) => {
  if (request.url == "/quit") return response.end(() => process.exit(0));
  response.end(sql("insert into visits values ('/'); select count(*) from visits"));
}).listen(5173, "localhost", () => console.log("listening"));`

// webApp writes the project, and returns the directory of PostgreSQL's programs.
func webApp(t *testing.T, b *box.Box) (bin string) {
	t.Helper()
	b.Need("node", "npm", "psql", "curl")
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pg_ctl")
	if len(found) != 1 {
		lab.Missing(t, "needs one version of the postgresql package")
	}
	b.Write("package.json", `{"scripts": {"dev": "node server.js"}}`)
	b.Write("server.js", visitCounter)
	return filepath.Dir(found[0])
}

func visitTwiceAndQuit(b *box.Box, server *box.Process) {
	server.WaitFor("listening\n")
	b.Outside(box.Curl + "localhost:5173/ localhost:5173/ localhost:5173/quit").Prints("1\n2\n")
	server.Wait().Exits(0)
}

func TestProgramRecipeForAWebAppWithItsOwnDatabase(t *testing.T) {
	b := box.New(t)
	webApp(t, b)
	withRuntimeDir(b)
	server := startRecipe(t, b, "recipes.md", "With a database of its own")
	defer b.Run("stop", "web")
	visitTwiceAndQuit(b, server)
}

func TestProgramRecipeForAWebAppWithTheHostsDatabase(t *testing.T) {
	b := box.New(t)
	bin, data := webApp(t, b), b.Home+"/db"
	b.Outside(bin + "/initdb -D " + data + " -A trust -U admin --no-sync")
	database := b.StartCmd(b.Command(bin+"/postgres", "-D", data, "-k", data))
	defer func() {
		_ = database.Signal(os.Interrupt) // unlike SIGKILL, it ends the server's other processes too
		database.Wait()
	}()
	database.WaitForStderr("ready to accept connections")
	const admin = "psql -Atq -h localhost -U admin "
	b.Outside(admin + "postgres -c 'create user app' -c 'create database app owner app'")
	b.Write(".env", "DATABASE_URL=postgres://app@localhost:5432/app\n")

	visitTwiceAndQuit(b, startRecipe(t, b, "recipes.md", "A web app with a database"))
	b.Outside(admin + "app -c 'select count(*) from visits'").Prints("2\n")
}
