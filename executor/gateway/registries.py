"""These are the package registries and download hosts that a job reaches by default.

Each is reached on ports 80 and 443, and never at a private address. A domain under which anyone
can run a server, such as `*.cloudfront.net` or `*.github.io`, does not belong here. Nor does a host
that is there for uploads, such as the API of a forge or of a registry.
"""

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
        playwright.azureedge.net download.cypress.io cdn.cypress.io googlechromelabs.github.io
        archive.mozilla.org""",
    "Rust": "index.crates.io static.crates.io static.rust-lang.org sh.rustup.rs",
    # The module proxy redirects large files to Google's storage, which also holds Chrome and Dart.
    "Go": "proxy.golang.org sum.golang.org go.dev golang.org dl.google.com storage.googleapis.com",
    "JVM": """repo.maven.apache.org repo1.maven.org
        archive.apache.org dlcdn.apache.org maven.google.com
        services.gradle.org downloads.gradle.org plugins.gradle.org plugins-artifacts.gradle.org
        repo.gradle.org api.foojay.io api.adoptium.net repo.spring.io jitpack.io
        download.jetbrains.com download-cdn.jetbrains.com cache-redirector.jetbrains.com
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
        release-assets.githubusercontent.com""",
}

REGISTRIES = [HostPattern(name) for names in _BY_ECOSYSTEM.values() for name in names.split()]
