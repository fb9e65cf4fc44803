.PHONY: soak

soak: build $(TOOLS)/envoy ## Rotate 10,000 times under load, measure at ten times the usual size, and update the docs (RUN=Scale picks one)
	cd test/soak && CERTSHIFT_BINARY=$(CURDIR)/bin/certshift go test -tags soak -count=1 -timeout 3h $(if $(RUN),-run '$(RUN)') \
		$(if $(ROTATIONS),-args -rotations $(ROTATIONS))
