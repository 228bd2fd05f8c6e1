from lsr_lightning.cli import main

raise SystemExit(main())
