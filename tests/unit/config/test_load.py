import json

import pytest

from deployer.config.load import load
from deployer.protocol.failure import Failure

BASE = 'path = "/var/www/café"\nhosts = ["deploy@web1", { ssh = "jobs1", roles = ["worker"] }]\n'


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "deploy.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(tmp_path / "deploy.toml", **options).config

    return read


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("]\n", "]  \n\n\t").rstrip(),
        lambda text: text.replace('"', "'"),
    ],
    ids=["crlf", "bom", "spaces", "single quotes"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, saved):
    text = BASE + '[[hooks]]\nafter = "build"\nrun = """\necho é\necho two\n"""\n'
    assert read(saved(text)) == read(text)
    assert (read(text).path, read(text).hooks[0].run) == ("/var/www/café", "echo é\necho two\n")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (BASE.encode("cp1252"), "line 1: this is not UTF-8"),
        (BASE.encode("utf-16"), "line 1: this is not UTF-8"),
        (BASE + "php = \u201cphp\u201d\n", "line 3"),
        (BASE + "keep =\u00a03\r\n", "invisible character, U+00A0"),
        (BASE + 'build.local = ["npm\u00a0ci"]', "`build.local[0]` has a no-break space"),
        (BASE + 'hooks = [{ after = "build", run = \'"$PHP"\u00a0artisan up\' }]', "`hooks[0].run` has a no-break"),
        (BASE.replace("\n", "\r"), "invisible character, U+000D"),
        (BASE + "php =\tphp\r\n", "Put text in straight quotes"),
        (BASE + 'php = "unclosed', "line 3"),
        (BASE + 'shared = [\n"a",\n\n', "line 3"),
        (BASE + "keep = 3\nkeep = 4\n", "line 4"),
        ("#" * 2**21, "larger than 1 MB"),
        (BASE + "x = " + "[" * 5000 + "]" * 5000, "nested more than 20 levels"),
        (BASE + "x = " + "{a = " * 20 + "1" + "}" * 20, "nested more than 20 levels"),
        (BASE + "x = " + "{a = " * 19 + "1" + "}" * 19, "unknown key `x`"),
        (BASE + "a . 'b'." * 100_000 + "c = 1", "nested more than 20 levels"),
        (BASE + "[" + '"a".' * 200_000, "nested more than 20 levels"),
        (BASE + "keep = " + "9" * 5000, "more than 64 bits"),
        (BASE + "keep = 0x" + "f" * 17, "more than 64 bits"),
        (BASE + "shared = [" + '"a",' * 5000 + "]", "more than 5,000 values"),
        (BASE + "".join(f"[stages.s{number}]\n" for number in range(101)), "more than 100 stages"),
        (BASE + "".join(f"k{number} = 1\n" for number in range(1000)), "and 980 more mistakes"),
        (BASE + "shared = [\n" + "1,\n" * 5000, "at end of document"),
        (BASE + 'notify = "https://example.com/secret"', 'Write notify = ["..."].'),
        ('hosts = ["a"]', "`path` is required"),
        (BASE + "kept = 3", "unknown key `kept`. Did you mean `keep`?"),
        (BASE + "start_timeout = 3", "Did you mean `workers.start_timeout`?"),
        (BASE + '[helth]\nurl = "/up"', "Did you mean `health`?"),
        (BASE + "[workers]\nstart-timeout = 3", "Did you mean `workers.start_timeout`?"),
        (
            BASE + '[workers]\nstart_timeout = "30s"',
            "`workers.start_timeout` should be a number. Write it without quotes",
        ),
        (BASE + '[migrate]\nwhen = "later"', "`migrate.when` should be 'auto', 'after_switch'"),
        (BASE + '[build]\nlocal = "npm run build"', 'Write local = ["npm run build"].'),
        (BASE + '[hooks]\nrun = "x"', "Write [[hooks]]"),
        (BASE + '[[hooks]]\nrun = "x"', "`hooks[0]` needs exactly one of `before`, `after` and `on`"),
        (BASE + '[[hooks]]\nrun = "x"\nafter = "deploy"', "`hooks[0].after` should be 'check'"),
        (BASE + "[[notify]]", "`notify[0]` needs exactly one of `url` and `url_env`"),
        (BASE + "[stages.staging]\nkeep = 1", "`stages.staging.keep` should be greater than or equal to 2"),
        (BASE + 'shared = ["../x"]', "`shared[0]` must be a path inside the app"),
        ('path = "/srv/app/current"\nhosts = ["a"]', 'holds `current`: "/srv/app"'),
        ('path = "/srv/app"\nhosts = ["a", "a"]', "`hosts` lists a twice"),
        ('path = "/srv/app"\n[stages.one]\nhosts = ["a"]', "Add --stage with one of: one."),
    ],
    ids=lambda value: value[-40:] if isinstance(value, str) else "",
)
def test_a_mistake_names_its_line_or_key_and_the_likely_fix(read, content, words):
    with pytest.raises(Failure) as caught:
        read(content)
    assert words in f"{caught.value.message} {caught.value.fix}"


def test_spaces_around_a_path_are_dropped(read):
    text = 'path = "{0}/srv/app{0}"\nhosts = ["a"]\nshared = ["{0}public/up loads{0}"]\nhealth.pages = ["{0}/a{0}"]\n'
    text += 'health.url = "{0}/up{0}"'
    assert read(text.format(" ")) == read(text.format("\u00a0")) == read(text.format(""))


@pytest.mark.parametrize("script", ["echo 'Fini\u00a0!'", 'echo "\\"\u00a0"', "up # à\u00a0", "cat <<E\n\u00a0\nE"])
def test_a_no_break_space_may_be_in_a_commands_text(read, script):
    assert read(BASE + f"build.local = [{json.dumps(script)}]").build.local == [script]


def test_an_endless_file_is_refused():
    with pytest.raises(Failure, match="larger than 1 MB"):
        load("/dev/zero")


def test_a_large_file_within_the_limits_is_read(read):
    hook = f'[[hooks]]\nafter = "build"\nrun = "echo {"a." * 50}z"\n'
    stages = "".join(f"[stages.s{number}]\n" for number in range(100))
    assert len(read(BASE + hook * 100 + stages, stage="s99").hooks) == 100


def test_a_stage_merges_tables_and_replaces_lists(read):
    text = BASE + '[health]\nurl = "/up"\n[stages.staging]\nhosts = ["s1"]\nhealth.status = 204\n'
    staging = read(text, stage="staging")
    assert ([host.ssh for host in staging.hosts], staging.health.url, staging.health.status) == (["s1"], "/up", 204)
    assert read(text).health.status is None
    with pytest.raises(Failure, match="no stage named stagng"):
        read(text, stage="stagng")


def test_only_takes_names_and_roles(read):
    for only, hosts in [("web1", ["deploy@web1"]), ("web", ["deploy@web1"]), ("jobs1, web1", ["deploy@web1", "jobs1"])]:
        assert [host.ssh for host in read(BASE, only=[only]).hosts] == hosts
    with pytest.raises(Failure, match="--only web2 matches no host"):
        read(BASE, only=["web2"])


def test_a_word_from_a_fixed_set_may_have_any_case_and_other_text_keeps_its_own(tmp_path):
    text = 'path = "/Srv/App"\nhosts = [{ssh = "Web", roles = ["Web"]}]\nworkers.mode = "Horizon"\n'
    (tmp_path / "deploy.toml").write_text(
        text + 'migrate.when = "After-Switch"\n[[hooks]]\nrun = "X"\nafter = "BUILD"\n'
    )
    config = load(tmp_path / "deploy.toml").config
    assert (config.workers.mode, config.migrate.when, config.hooks[0].after) == ("horizon", "after_switch", "build")
    assert (config.path, config.hosts[0].ssh, config.hosts[0].roles) == ("/Srv/App", "Web", ["web"])


def test_kept_settings_follow_the_file_and_outlive_damage(read, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    text = BASE + "keep = 3\ndoctor.max_failures_per_minute = inf\n[stages.staging]\nkeep = 4\n"
    first = read(text)
    [kept] = (tmp_path / "cache").glob("*/settings/*")
    assert (read(text), read(text, stage="staging").keep, kept.stat().st_mode & 0o777) == (first, 4, 0o600)
    assert first.doctor.max_failures_per_minute == float("inf")
    assert read(text.replace("keep = 3", "keep = 7")).keep == 7
    for damaged in b"", kept.read_bytes()[:99], b"[]", b"null", b"\xff":
        kept.write_bytes(damaged)
        assert read(text) == first
    with pytest.raises(Failure, match="unknown key"):
        read(text + "kep = 3")


def test_a_file_that_needs_a_stage_still_does_after_one_was_read(read):
    text = 'path = "/srv/app"\n[stages.one]\nhosts = ["a"]'
    assert read(text, stage="one").hosts[0].ssh == "a"
    with pytest.raises(Failure, match="needs a stage"):
        read(text)
