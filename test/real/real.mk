.PHONY: test-real

REAL_TOOLS := $(addprefix $(TOOLS)/,java node h2spec pyclients nodeclients)

test-real: $(TOOLS)/envoy $(TOOLS)/curl $(REAL_TOOLS) ## Test with curl, Python, Node, Java and h2spec as the clients (RUN=H2spec picks some)
	go test $(RACE) -vet=off -tags real -count=1 -timeout 30m $(if $(RUN),-run '$(RUN)') ./test/real

$(REAL_TOOLS):
	@hack/tool.sh $(@F)

$(TOOLS)/pyclients: test/real/requirements.txt
$(TOOLS)/nodeclients: hack/tool.sh | $(TOOLS)/node
