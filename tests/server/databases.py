"""The lab's three databases, through their own clients."""

from lab import SITE

DATABASES = ("sqlite", "mariadb", "postgresql")


class Database:
    def __init__(self, server, kind):
        self.server, self.kind = server, kind
        self.settings = {} if kind == "sqlite" else getattr(server, f"start_{kind}")()

    def client(self, name="app"):
        file = f"{SITE}/shared/database.sqlite" if name == "app" else name
        return {
            "sqlite": f"setpriv --reuid=deploy --regid=deploy --init-groups sqlite3 -bail -cmd '.timeout 9000' {file}",
            "mariadb": f"mariadb -N -n {name}",
            "postgresql": f"psql -qAt -v ON_ERROR_STOP=1 -U {'app' if name == 'app' else 'postgres'} {name}",
        }[self.kind]

    def __call__(self, sql, name="app"):
        return self.server.run(self.client(name), stdin=sql).stdout.replace("\t", "|").splitlines()

    def has_column(self, column):
        return not self.server.run(self.client(), stdin=f"select {column} from notes;", check=False).returncode

    def restored(self, backup, sql):
        """Load a backup by the command that the report gives, and query the copy."""
        self.server.run(backup["load"], user="root" if "sudo" in backup["load"] else "deploy")
        last = backup["load"].split()[-1]
        return self(sql, last.rstrip(")"))


def alter(change):
    return f"Schema::table('notes', function (Blueprint $table) {{ $table->{change}; }});"


def deploy(project, code=0, *flags):
    """The first host's report."""
    return project.run("deploy", "--json", *flags).expect(code).json["hosts"][0]
