"""These are the package registries and download hosts that a job reaches by default.

Each is reached on ports 80 and 443, never at a private address, and only to read. But even a GET
tells its address to whoever reads the log. So a domain under which anyone can run a server or own a
bucket does not belong here, nor does a host that builds or fetches what a request names, as JitPack
does, unless `PATHS` or `reads.py` keeps a job from those parts of it.
"""

import re

from executor.config.network import HostPattern

_BY_ECOSYSTEM = {
    "Python": """pypi.org pypi.python.org files.pythonhosted.org bootstrap.pypa.io www.python.org
        astral.sh releases.astral.sh install.python-poetry.org download.pytorch.org
        download-r2.pytorch.org pypi.nvidia.com conda.anaconda.org repo.anaconda.com
        repo.prefix.dev""",
    "JavaScript": """registry.npmjs.org registry.npmjs.com registry.yarnpkg.com repo.yarnpkg.com
        nodejs.org get.pnpm.io jsr.io npm.jsr.io deno.land dl.deno.land bun.sh
        binaries.prisma.sh""",
    "Browsers for tests": """cdn.playwright.dev playwright.download.prss.microsoft.com
        download.cypress.io cdn.cypress.io googlechromelabs.github.io
        archive.mozilla.org""",
    "Rust": "index.crates.io static.crates.io static.rust-lang.org sh.rustup.rs",
    # The module proxy redirects large files to Google's storage, which also holds Chrome and Dart.
    "Go": "proxy.golang.org sum.golang.org go.dev golang.org dl.google.com storage.googleapis.com",
    "JVM": """repo.maven.apache.org repo1.maven.org
        archive.apache.org dlcdn.apache.org maven.google.com
        services.gradle.org downloads.gradle.org plugins.gradle.org plugins-artifacts.gradle.org
        repo.gradle.org api.foojay.io api.adoptium.net repo.spring.io
        download.jetbrains.com download-cdn.jetbrains.com
        repo.scala-sbt.org repo.clojars.org""",
    "Ruby": "rubygems.org index.rubygems.org cache.ruby-lang.org",
    "PHP": "packagist.org repo.packagist.org getcomposer.org",
    ".NET": "api.nuget.org www.nuget.org globalcdn.nuget.org builds.dotnet.microsoft.com",
    "Elixir": "repo.hex.pm builds.hex.pm",
    "Dart": "pub.dev pub.dartlang.org",
    "Haskell": "hackage.haskell.org downloads.haskell.org",
    "Perl and R": "www.cpan.org cpan.metacpan.org cran.r-project.org cloud.r-project.org",
    "C and C++": "center.conan.io center2.conan.io bcr.bazel.build releases.bazel.build",
    "Others": """cdn.cocoapods.org download.swift.org ziglang.org opam.ocaml.org
        registry.terraform.io releases.hashicorp.com""",
    "Systems": """deb.debian.org security.debian.org archive.ubuntu.com security.ubuntu.com
        ports.ubuntu.com dl-cdn.alpinelinux.org""",
    "Source and releases": """github.com codeload.github.com
        raw.githubusercontent.com objects.githubusercontent.com
        release-assets.githubusercontent.com github-cloud.githubusercontent.com
        media.githubusercontent.com""",
}

REGISTRIES = [HostPattern(name) for names in _BY_ECOSYSTEM.values() for name in names.split()]

# Anyone can have an account on these. A job reaches one only if the user has it as a mirror.
_SHARED_MIRRORS = """test.pypi.org *.pkg.github.com ghcr.io gitlab.com codeberg.org bitbucket.org
    pkgs.dev.azure.com *.pkg.dev *.fury.io *.cloudsmith.io packagecloud.io www.myget.org
    pypi.anaconda.org"""
OPENED = [*REGISTRIES, *map(HostPattern, _SHARED_MIRRORS.split())]
GIT_HOSTS = ("github.com", "gitlab.com", "codeberg.org", "bitbucket.org")

# Of these hosts, only the paths and queries that match are reached.
_PATHS = {
    # A repository's owner is shown which of its pages were visited.
    "github.com": r"""/[\w.-]+/[\w.-]+ ( /info/refs(\?service=[\w-]+)? | /git-[a-z]+-pack
        | /info/lfs/[\w/]+ | (/[\w./-]*)?\?go-get=1 | /releases/latest | /releases/tag/[^/?]+
        | /(releases/(latest/)?download|archive|raw|tarball|zipball)/.+ )""",
    "storage.googleapis.com": r"""/( proxy-golang-org-prod | chrome-for-testing-public
        | chromium-browser-snapshots | dart-archive | flutter_infra_release | download\.flutter\.io
        | pub-packages | dartlang-pub-public-packages )/.*""",
    "go.dev": r"/(dl/|VERSION).*",
    "golang.org": r"/(dl/|x/|toolchain|VERSION).*",
    "sum.golang.org": r"/latest | /tile/[\w./]+ | /lookup/[^@?]+@[^@/?]+",
    "repo.gradle.org": r"/(gradle|artifactory)/libs-releases(-local)?/.*",
}
PATHS = {host: re.compile(text, re.VERBOSE | re.ASCII) for host, text in _PATHS.items()}

# Composer reports its downloads here, and does not mind a refusal. So that is no job's cause.
UNWANTED = {("packagist.org", "/downloads/")}

GO_PROXY, GO_SUMS = "proxy.golang.org", "sum.golang.org"
# Go's services may fetch a module from these, since no stranger reads their logs.
_GO_ORIGINS = """github.com golang.org google.golang.org cloud.google.com gopkg.in go.uber.org
    k8s.io sigs.k8s.io go.opentelemetry.io go.etcd.io"""
GO_ORIGINS = frozenset(_GO_ORIGINS.split())
