<!-- Names the jars of each stock client, one profile each. The Go test beside it compiles and runs the scenarios. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>apogee</groupId>
  <artifactId>compat</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <dependencies>
    <!-- Brings rocketmq-client of the same version. -->
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-tools</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <version>5.11.4</version>
    </dependency>
    <dependency>
      <groupId>org.junit.platform</groupId>
      <artifactId>junit-platform-launcher</artifactId>
      <version>1.11.4</version>
    </dependency>
  </dependencies>

  <profiles>
    <profile>
      <id>5.5.1</id>
      <properties><rocketmq.version>5.5.1</rocketmq.version></properties>
    </profile>
    <profile>
      <id>4.9.8</id>
      <properties><rocketmq.version>4.9.8</rocketmq.version></properties>
    </profile>
    <profile>
      <id>4.1.0</id>
      <properties><rocketmq.version>4.1.0-incubating</rocketmq.version></properties>
    </profile>
    <profile>
      <id>spring</id>
      <dependencies>
        <!-- Only to set scenarios up. The client beneath it stays the starter's own. -->
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-tools</artifactId>
          <version>5.3.1</version>
          <exclusions>
            <exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion>
          </exclusions>
        </dependency>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-spring-boot-starter</artifactId>
          <version>2.3.6</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
