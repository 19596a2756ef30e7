# `./dev docs` builds the site into site/. The hooks make the navigation and the pages of sources.
site_name: cachelaw
site_description: An executable specification of the caches inside LLM inference engines
strict: true
use_directory_urls: false
hooks: [scripts/write_site.py]
not_in_nav: /source/

validation:
  nav: {omitted_files: warn, not_found: warn, absolute_links: warn}
  links: {not_found: warn, anchors: warn, absolute_links: warn, unrecognized_links: warn}

theme:
  name: material
  font: false  # The reader's own fonts, so that nothing is loaded from another host.
  features: [content.code.copy, navigation.sections, navigation.top, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: black}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: black}
extra_css: [site.css]
plugins: [search]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that a code host gives the same headings.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
